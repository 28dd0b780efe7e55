import awkward as ak
import h5py
import numpy as np
import pytest
from helpers import DATA, TTBAR, branches, fails, hep, write

from pairton_hep import PairtonError
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.inputs.truth import Particles, Quarks, label_jets, slot_jets
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology

# pdg_id, mother, eta. The antitop comes first, both tops and one W have copies, the top radiates
# a gluon and decays to s, and a quark radiates after the decay.
RECORD = [
    (21, -1, 9), (-6, 0, 9), (6, 0, 9), (-6, 1, 9), (6, 2, 9), (21, 2, 3.0),
    (24, 4, 9), (3, 4, -2.0), (-5, 3, -1.0), (-24, 3, 9), (24, 6, 9), (22, 6, 9),
    (2, 10, 0.0), (-1, 10, 1.0), (3, 9, 2.0), (-4, 9, -3.0), (2, 12, 3.0),
]  # fmt: skip


def labels(etas, record=RECORD, topology=TTBAR):
    pdg_id, mother, eta = (np.array(column * 2) for column in zip(*record, strict=True))
    particles = Particles(
        np.array([len(record)] * 2), pdg_id, mother, eta.astype(float), np.full(len(eta), 3.1)
    )
    events = Events(
        np.array([len(etas)] * 2), {"eta": np.array(etas * 2), "phi": np.full(2 * len(etas), -3.1)}
    )
    first, second = label_jets(events, Quarks.of(particles, topology)).reshape(2, -1).tolist()
    assert first == second
    return first


def test_quarks_are_followed_through_copies():
    assert labels([-2.0, 0.1, 1.0, -1.0, 2.0, -3.0, 3.0]) == [1, 2, 3, 4, 5, 6, 0]


def test_only_the_nearest_jet_within_the_cone():
    assert labels([-2.3, -1.9, 0.41]) == [0, 1, 0]


def test_a_jet_that_two_quarks_claim_is_unmatched():
    record = [(pdg_id, mother, 0.3 if eta == 1.0 else eta) for pdg_id, mother, eta in RECORD]
    assert labels([0.1, -2.0], record) == [0, 1]


def test_the_decay_tells_the_leptonic_top_from_the_hadronic():
    record = [*RECORD[:12], (-11, 10, 0.0), (12, 10, 1.0), *RECORD[14:16]]
    assert labels([-2.0, 0.0, -1.0, 2.0, -3.0], record, Topology.load("ttbar-ljets")) == [
        4,
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("pair", [(11, -11), (13, -13)])
def test_a_radiated_lepton_pair_does_not_hide_the_decay(pair):
    leptons = [(-11, 10, 0.0), (12, 10, 1.0), *((code, 10, 5.0) for code in pair)]
    record = [*RECORD[:12], *leptons, *RECORD[14:16]]
    assert labels([-2.0, -1.0, 2.0, -3.0], record, Topology.load("ttbar-ljets")) == [4, 1, 2, 3]


def test_indices_past_the_end_are_stale():
    with pytest.raises(PairtonError, match="stale"):
        labels([0.0], [*RECORD, (1, 40, 0.0)])


def read(path, columns=None):
    with open_labelled(path, columns or InputOptions(), TTBAR) as file:
        return Events.concatenate(list(file.labelled_chunks(130)))


def test_spanets_layout(jets):
    jets = jets[:300]
    with h5py.File("sample.h5", "w") as file:
        padded = ak.pad_none(jets, 20, clip=True)
        for name in ("pt", "eta", "phi", "mass", "btag"):
            file[f"INPUTS/Source/{name}"] = ak.to_numpy(ak.fill_none(padded[name], 0)).astype("f4")
        file["INPUTS/Source/MASK"] = ak.to_numpy(~ak.is_none(padded, axis=1))
        for slot, name in enumerate(["t1/b", "t1/q1", "t1/q2", "t2/b", "t2/q1", "t2/q2"], 1):
            file[f"TARGETS/{name}"] = ak.to_numpy(
                ak.fill_none(ak.firsts(ak.local_index(jets)[jets.label == slot]), -1)
            )
    events = read("sample.h5")
    assert events.jagged("label").tolist() == jets.label.tolist()
    assert events.jagged("pt").tolist() == jets.pt.tolist()


def test_labels_that_cannot_be_used(jets):
    fails(hep("evaluate", write("data.root", branches(jets))), "has no truth")
    fails(
        hep("evaluate", write("other.root", branches(jets) | {"jet_truthmatch": 2 * jets.label})),
        "goes above 6",
    )
    fails(hep("evaluate", DATA / "tth.root"), "labels are for tth")


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("data/delphes_stock_atlas.root", {}),
        ("public/uproot-issue513.root", {}),
        ("public/nano_tt_v15.root", {"btag": "none"}),
        ("public/spanet_ttbar_300.h5", {}),
    ],
)
def test_matched_jets_of_real_files_make_tops(shared, name, columns):
    import vector

    events = read(shared / name, InputOptions(**columns))
    tops = slot_jets(events, TTBAR).reshape(-1, 3)
    p = vector.array({k: events.jets[k] for k in ("pt", "eta", "phi", "mass")})[
        tops[np.all(tops >= 0, axis=1)]
    ]
    assert len(p) > 1
    assert np.median(p.sum(axis=1).mass) == pytest.approx(170, abs=20)
    assert np.median(p[:, 1:].sum(axis=1).mass) == pytest.approx(82, abs=12)


def test_a_filtered_record_is_refused(shared):
    fails(hep("evaluate", shared / "data/delphes_filtered_particles.root"), "stale")
