"""The output of pairton-annotate, and reading it back."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import (
    DATA,
    annotate,
    assert_same,
    branches,
    fails,
    flat,
    hep,
    installed,
    succeeds,
    write,
)

from pairton_hep import PairtonError, read_candidates

CONTRACT = {
    *(
        f"Reco{kind}_{field}"
        for kind in ("Top", "W")
        for field in ("pt", "eta", "phi", "mass", "prob")
    ),
    *("nRecoTop", "nRecoW", "RecoTop_bJetIdx", "RecoW_jetIdx1", "RecoW_jetIdx2"),
    *("Reco_prob", "Reco_status", "Reco_entry"),
}


def test_the_installed_command_on_real_delphes_output(example, pairton):
    before = example.read_bytes()
    result = installed("pairton-annotate", "events.root")
    assert (result.returncode, result.stderr) == (0, "")
    assert 'AddFriend("Pairton", "events.pairton.root")' in result.stdout
    assert example.read_bytes() == before
    assert sorted(p.name for p in Path().iterdir()) == ["events.pairton.root", "events.root"]

    with uproot.open("events.pairton.root") as file:
        tree, info = file["Pairton"], json.loads(file["PairtonInfo"])
        assert tree.classname == "TTree"
        assert set(tree.keys()) == CONTRACT
        assert tree["Reco_entry"].array().tolist() == list(
            range(uproot.open(example)["Delphes"].num_entries)
        )
        assert np.median(
            flat(tree["RecoTop_mass"].array()[tree["Reco_prob"].array() > 0.5])
        ) == pytest.approx(162, abs=6)
    assert info["format_version"] == 2
    assert info["model"] == {"name": "ttbar", "sha256": pairton.model.checksum}
    assert info["options"].items() >= {"decoder": "joint", "pt_min": 25, "btag": "Jet.BTag"}.items()


@pytest.mark.parametrize("module", ["annotate", "main"])
def test_help_imports_nothing_heavy(module):
    call = f"m.{module}(['--help'], standalone_mode=False)"
    code = f"import sys, pairton_hep.cli.{module} as m; {call}; print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert "Usage" in output
    assert not {"torch", "awkward", "numpy"} & set(output.split())


def test_outputs_are_never_clobbered(jets):
    path = write("in.root", branches(jets[:50]))
    Path("in.pairton.root").write_text("precious")
    fails(annotate(path), "exists", "--overwrite")
    assert Path("in.pairton.root").read_text() == "precious"
    Path("link.root").symlink_to(path)
    fails(annotate(path, "-o", "link.root", "--overwrite"), "is an input")
    fails(annotate(path, "-o", "no/folder.root"), "create the folder")
    fails(annotate(path, "-o", "x.root", "--in-place"), "not both")
    fails(annotate(path, "--device", "tpu"), "auto, cpu, cuda")
    fails(annotate(path, "--device", "cuda:99"), "no GPU")
    succeeds(annotate(path, "--overwrite"))
    assert len(read_candidates(path)) == 50


def test_several_files(jets, reco):
    for folder in ("a", "b", "out"):
        Path(folder).mkdir()
    paths = [
        write("a/x.root", branches(jets[:50])),
        "bad.root",
        write("a/y.root", branches(jets[50:90])),
    ]
    result = annotate(*paths)
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1] == "1 of 3 files failed."
    assert_same(read_candidates("a/y.root"), reco[50:90])
    succeeds(annotate(*Path("a").glob("*.root"), "-o", "out"))  # the friends among them are skipped
    assert sorted(p.name for p in Path("out").iterdir()) == ["x.pairton.root", "y.pairton.root"]
    fails(annotate(paths[0], shutil.copy(paths[0], "b"), "-o", "out"), "would both write")
    fails(annotate(paths[0], paths[2], "-o", "one.root"), "folder")


def test_a_friend_of_another_file_is_refused(jets, reco):
    succeeds(annotate(write("in.root", branches(jets))))
    assert_same(read_candidates("in.root", entry_start=10, entry_stop=20), reco[10:20])
    shutil.copy("in.root", "moved.root")
    assert_same(read_candidates("in.pairton.root", source="moved.root"), reco)
    Path("in.root").unlink()
    write("in.root", branches(jets[::-1]))
    with pytest.raises(PairtonError, match="another file"):
        read_candidates("in.root")
    fails(hep("plot", "in.root"), "another file")
    with pytest.raises(PairtonError, match="run pairton-annotate first"):
        read_candidates("moved.root")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "upgrade"),
        ({"source": {"entries": 51, "tree": "events"}}, "has 50 entries"),
    ],
)
def test_newer_and_short_friends_are_refused(jets, change, message):
    succeeds(annotate(write("in.root", branches(jets[:50]))))
    info = json.loads(uproot.open("in.pairton.root")["PairtonInfo"])
    with uproot.update("in.pairton.root") as file:
        file["PairtonInfo"] = json.dumps(info | change)
    with pytest.raises(PairtonError, match=message):
        read_candidates("in.pairton.root")


@pytest.mark.parametrize("version", [1, 2])
def test_friends_of_every_format_still_open(version):
    path = DATA / f"format{version}.pairton.root"
    reco, tree = read_candidates(path), uproot.open(path)["Pairton"]
    succeeds(hep("plot", path))
    assert ak.sum(ak.num(reco.top)) > 0
    assert reco.top.mass.tolist() == tree["RecoTop_mass"].array().tolist()
    assert flat(reco.w.jetIdx2).tolist() == [
        i for i in flat(tree["RecoW_jetIdx2"].array()) if i >= 0
    ]


def test_the_checksums_of_format_2_still_fit_their_events():
    reco = read_candidates(DATA / "format2.pairton.root", source=DATA / "format2.root")
    assert {"alternatives", "fitMass", "match"} <= set(reco.fields)


def test_a_friend_of_format_1_is_tied_to_its_inputs_uuid(jets, reco):
    succeeds(annotate(write("in.root", branches(jets))))
    with uproot.update("in.pairton.root") as file:
        info = json.loads(file["PairtonInfo"])
        del info["source"]["columns"], file["PairtonSource"]
        file["PairtonInfo"] = json.dumps(info | {"format_version": 1})
    assert_same(read_candidates("in.root"), reco)
    with pytest.raises(PairtonError, match="another file"):
        read_candidates("in.pairton.root", source=write("other.root", branches(jets)))


@pytest.mark.parametrize("in_place", [False, True])
def test_real_root_reads_it(example, delphes, in_place):
    succeeds(annotate(example, *["--in-place"] * in_place))
    friend = '"Pairton"' if in_place else '"Pairton", "events.pairton.root"'
    Path("read.py").write_text(f"""
import ROOT
ROOT.gSystem.Load("libDelphes")
file = ROOT.TFile("events.root")
tree = file.Get("Delphes")
tree.AddFriend({friend})
drawn = tree.Draw("RecoTop_mass", "Reco_prob > 0.5", "goff")
frame = ROOT.RDataFrame(tree).Filter("Reco_prob > 0.5")
b_pt = frame.Define("b_pt", "Take(Jet.PT, RecoTop_bJetIdx)").Sum("b_pt").GetValue()
open("out.txt", "w").write(f"{{drawn}} {{b_pt}}")
""")
    delphes.run("python", "read.py", folder=Path())
    reco = read_candidates(example)
    b_pt = uproot.open(example)["Delphes/Jet.PT"].array()[reco.top.bJetIdx][reco.prob > 0.5]
    assert [float(x) for x in Path("out.txt").read_text().split()] == pytest.approx(
        [ak.count(b_pt), ak.sum(b_pt)], rel=1e-4
    )


def test_plot(jets):
    from matplotlib.image import imread

    from pairton_hep.analysis.plots import mass_histograms

    succeeds(annotate(write("a.root", branches(jets)), write("$_b.root", branches(jets[:0]))))
    reco = read_candidates("a.root")
    got = mass_histograms("a.pairton.root", 0.3)["w_mass"].values()
    assert (
        got.tolist() == np.histogram(flat(reco.w.mass[reco.prob >= 0.3]), 80, (0, 200))[0].tolist()
    )
    succeeds(
        hep("plot", "a.pairton.root", "$_b.root", "--min-prob", 0, "--min-prob", 0.3, "--density")
    )
    assert imread("masses.png").shape[:2] == (520, 1280)
    fails(hep("plot", "a.root"), "exists")
    fails(hep("plot", "a.root", "-o", "x.txt"), ".png")
    fails(hep("plot", "a.root", "--label", "x", "--label", "y", "-o", "x.png"), "--label")
