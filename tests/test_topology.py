from pathlib import Path

import pytest
from helpers import ROOT, TTBAR, topology

from pairton_hep import PairtonError
from pairton_hep.topology import Topology

TEXT = (ROOT / "pairton_hep/topologies/ttbar.toml").read_text()


def test_what_follows_from_ttbar():
    assert TTBAR.slots == ("b", "jet", "jet") * 2
    assert TTBAR.kinds == {"W": (1, 3), "Top": (0, 2)}
    assert TTBAR.patterns == (("Top", "Top"), (), ("Top",), ("Top", "W"), ("W",), ("W", "W"))
    assert (TTBAR.index_fields("Top"), TTBAR.index_fields("W")) == (
        {"bJetIdx": 0},
        {"jetIdx1": 0, "jetIdx2": 1},
    )


def test_a_parent_without_jets_of_its_own_is_matched_with_its_children():
    assert topology("X", X="H H", H="b b").patterns == (("X",), (), ("H",))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["b", "W"]', '["b", "w"]', r"resonances\.Top\.decay: unknown particle 'w'.* W"),
        ('["Top", "Top"]', '["Top", "top"]', "final_state: unknown particle 'top'"),
        ('["Top", "Top"]', '"Top"', "final_state: should be a list"),
        ('["Top", "Top"]', '["W"]', r"resonances\.Top: not in final_state"),
        ('["Top", "Top"]', '["Top", "Top", "Top", "Top", "Top"]', "final_state: has 15 jets"),
        ('["jet", "jet"]', '["jet", "Top"]', "Top decays into itself"),
        ('["jet", "jet"]', '["jet"]', r"resonances\.W\.decay"),
        ('["jet", "jet"]', '["jet", "neutrino"]', r"resonances\.W\.decay: a neutrino needs"),
        ('["jet", "jet"]', '["lepton", "neutrino"]', "at most one lepton"),
        ('["b", "W"]', '["b", "W", "W"]', r"resonances\.Top\.decay: leads to more than 4 jets"),
        (
            "mass = 80.4",
            "mas = 80.4",
            r"resonances\.W\.mass: this key is required; resonances\.W\.mas: unknown key",
        ),
        ("mass = 80.4", "mass = 80,4", r"line \d+"),
        ("mass = 80.4", "mass = 80.4\nmass_range = [90, 200]", r"resonances\.W: mass_range must"),
        ("mass = 80.4", "mass = true", r"resonances\.W\.mass"),
        ("mass = 80.4", 'mass = "80 GeV"', r"resonances\.W\.mass"),
        ("resonances.W]", "resonances.w]", r"resonances\.w: use letters"),
    ],
)
def test_mistakes_name_their_key_or_line(old, new, message):
    Path("mine.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(PairtonError, match=rf"^mine\.toml: .*{message}") as error:
        Topology.load("mine.toml")
    assert "\n" not in str(error.value)


def test_a_file_far_past_the_limits_is_refused_before_its_tree_is_built(monkeypatch):
    monkeypatch.setattr(Topology, "nodes", None)
    chain = {f"R{i}": " ".join([f"R{i + 1}"] * 6) for i in range(4)} | {"R4": "jet jet"}
    with pytest.raises(PairtonError, match="more than 4 jets"):
        topology(" ".join(["R0"] * 12), **chain)
    with pytest.raises(PairtonError, match="at most 24"):
        topology("R0", **{f"R{i}": "jet jet" for i in range(500)})


def test_files_as_windows_saves_them():
    Path("mine.toml").write_text(TEXT.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert Topology.load("mine.toml") == TTBAR
    Path("mine.toml").write_text(TEXT, encoding="utf-16")
    with pytest.raises(PairtonError, match="save it as UTF-8"):
        Topology.load("mine.toml")
