"""The model with a lepton."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from helpers import DATA, SAMPLE, annotate, fails, flat, read_jets, succeeds

from pairton_hep import Pairton, PairtonError, Status, read_candidates
from pairton_hep.inputs.leptons import solve_neutrino

LJETS = DATA / "ttbar-ljets.root"


@pytest.fixture(scope="module")
def objects():
    tree = uproot.open(LJETS)["Delphes"]

    def record(prefix, *fields):
        return ak.zip({name: tree[f"{prefix}_{name}"].array() for name in fields})

    return (
        read_jets(LJETS),
        ak.singletons(record("lepton", "pt", "eta", "phi")),
        record("met", "pt", "phi"),
    )


def test_the_neutrino_makes_the_w_mass():
    rng = np.random.default_rng(0)
    lepton = vector.array(
        {
            "pt": rng.uniform(25, 90, 500),
            "eta": rng.normal(0, 1, 500),
            "phi": np.zeros(500),
            "mass": np.zeros(500),
        }
    )
    met, phi = rng.uniform(5, 90, 500), rng.uniform(-3, 3, 500)
    neutrino = solve_neutrino(lepton, met, phi, 80.4)
    transverse = np.sqrt(2 * lepton.pt * met * (1 - np.cos(phi)))
    real = transverse < 80.4
    np.testing.assert_allclose((lepton + neutrino).mass[real], 80.4)
    other = np.sinh(2 * lepton.eta - neutrino.eta) * met  # the solutions mirror about the lepton
    assert np.all(np.abs(neutrino.pz[real]) <= np.abs(other[real]))
    assert np.all((lepton + neutrino).mass[~real] >= transverse[~real] - 1e-6)


def test_the_command_and_the_call_agree(objects):
    jets, leptons, met = objects
    succeeds(annotate(LJETS, "--model", "ttbar-ljets", "-o", "out.root"))
    stored, reco = (
        read_candidates("out.root"),
        Pairton.load("ttbar-ljets")(jets, leptons=leptons, met=met),
    )
    assert {"nRecoTop", "RecoW_jetIdx1", "RecoLepTop_bJetIdx", "RecoLepTop_prob"} <= set(
        uproot.open("out.root")["Pairton"].keys()
    )
    assert stored.tolist() == reco.tolist()
    assert set(ak.num(reco.top).tolist()) == {0, 1}
    b = vector.zip({k: jets[k] for k in ("pt", "eta", "phi", "mass")})[reco.lep_top.bJetIdx]
    np.testing.assert_allclose(flat((b + reco.lep_w).mass), flat(reco.lep_top.mass), rtol=2e-3)
    assert np.median(flat(reco.lep_top.mass[reco.prob > 0.4])) == pytest.approx(165, abs=10)


def test_events_that_cannot_be_used(objects):
    jets, leptons, met = objects
    pairton = Pairton.load("ttbar-ljets")
    for given in (leptons[:, :0], [leptons, leptons], ak.with_field(leptons, 10.0, "pt")):
        assert ak.all(pairton(jets, leptons=given, met=met).status & Status.NOT_ONE_LEPTON.value)
    broken = pairton(jets, leptons=leptons, met=ak.with_field(met, np.nan, "phi"))
    assert ak.all(broken.status & Status.BAD_EVENT.value)
    assert ak.sum(ak.num(broken.top)) == 0
    assert np.all(
        np.isfinite(flat(pairton(jets, leptons=leptons, met=ak.with_field(met, 0.0, "pt"))))
    )
    with pytest.raises(PairtonError, match="needs missing momentum"):
        pairton(jets, leptons=leptons)
    fails(annotate(SAMPLE, "--model", "ttbar-ljets", "-o", "out.root"), "needs leptons")


def test_a_jet_on_top_of_the_lepton_is_not_used(objects):
    jets, leptons, met = objects
    pairton = Pairton.load("ttbar-ljets")
    fake = ak.zip(
        {k: leptons[k] for k in ("pt", "eta", "phi")} | {"mass": 1.0, "btag": 1, "label": 0}
    )
    both = pairton(ak.concatenate([jets, fake], axis=1), leptons=leptons, met=met)
    assert both.tolist() == pairton(jets, leptons=leptons, met=met).tolist()


def test_nanoaod(shared):
    path, tags = shared / "public/nano_tt_v12.root", {"btag": "btagDeepFlavB", "btag_min": 0.3}
    succeeds(
        annotate(
            path,
            "--model",
            "ttbar-ljets",
            "--btag",
            "Jet_btagDeepFlavB",
            "--btag-min",
            0.3,
            "-o",
            "out.root",
        )
    )
    reco = read_candidates("out.root")
    assert ak.sum(ak.num(reco.top)) > 25
    for kind in ("top", "lep_top"):
        assert np.median(flat(reco[kind].mass[reco[kind].prob > 0.4])) == pytest.approx(170, abs=15)
    events = NanoEventsFactory.from_root({str(path): "Events"}, schemaclass=NanoAODSchema).events()
    called = Pairton.load("ttbar-ljets", **tags)(events)
    assert called.lep_top.mass.tolist() == reco.lep_top.mass.tolist()
    top = called.w + events.Jet[called.top.bJetIdx]  # coffea's vectors and ours add
    np.testing.assert_allclose(flat(top.mass), flat(reco.top.mass), rtol=1e-3)
