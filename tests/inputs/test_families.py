"""Files as analysts have them give the candidates of a clean one, or ask what is meant."""

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
import vector
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory
from helpers import (
    DATA,
    annotate,
    annotated,
    assert_same,
    branches,
    fails,
    flat,
    indices,
    nanoaod,
    padded,
    read_jets,
    succeeds,
    write,
)

from pairton_hep import Pairton, PairtonError
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology

LJETS = ("--model", "ttbar-ljets")
NANO_TAGS = ("--btag", "Jet_btagDeepFlavB", "--btag-min", 0.5)


@pytest.fixture(scope="module")
def ljets():
    """Jets, leptons, missing momentum, and the candidates that they give."""
    tree = uproot.open(DATA / "ttbar-ljets.root")["Delphes"].arrays(entry_stop=200)
    leptons = ak.singletons(ak.zip({k: tree[f"lepton_{k}"] for k in ("pt", "eta", "phi")}))
    jets, met = (
        read_jets(DATA / "ttbar-ljets.root", 200),
        ak.zip({"pt": tree.met_pt, "phi": tree.met_phi}),
    )
    return jets, leptons, met, Pairton.load("ttbar-ljets")(jets, leptons=leptons, met=met)


def lepton_branches(leptons, template="lep_{}", scale=1):
    return {template.format(k): leptons[k] * (scale if k == "pt" else 1) for k in leptons.fields}


@pytest.mark.parametrize("counter", ["njet", "nJets", "jet_n", "n_jets", "Jet_size"])
def test_slots_past_the_counter_are_not_jets(jets, reco, counter):
    stale = {name: padded(array, flat(array)[0]) for name, array in branches(jets).items()}
    assert_same(annotated(write("in.root", stale | {counter: ak.num(jets)})), reco)


def test_a_counter_beside_plain_lists_may_count_something_else(jets, reco):
    assert_same(annotated(write("in.root", branches(jets) | {"nJets": 0 * ak.num(jets)})), reco)


@pytest.mark.parametrize("names", [("Px", "Py", "Pz", "E"), ("px", "py", "pz", "mass")])
def test_cartesian_momenta(jets, reco, names):
    p = vector.zip({k: ak.values_astype(jets[k], float) for k in ("pt", "eta", "phi", "mass")})
    columns = {f"Jet_{name}": getattr(p, name if name == "E" else name.lower()) for name in names}
    assert_same(annotated(write("in.root", columns | {"Jet_btag": jets.btag})), reco)


@pytest.mark.parametrize("template", ["jet{i}_{field}", "Jet_{i}_{field}", "jet_{field}_{i}"])
def test_a_column_for_each_jet(jets, reco, template):
    columns = {
        template.format(i=i + 1, field=field): values
        for field in ("pt", "eta", "phi", "mass", "btag")
        for i, values in enumerate(padded(jets[field], -999).T)
    }
    assert_same(annotated(write("in.root", columns)), reco)


@pytest.mark.parametrize("name", ["tags.jet_btag", "tags/jet_btag"])
def test_tags_in_another_tree(jets, reco, name):
    write("in.root", branches(jets, btag=None))
    path = write("in.root", {"jet_btag": jets.btag}, "tags")
    fails(annotate(path), "--btag", "tags.jet_btag")
    assert_same(annotated(path, "--btag", name), reco)
    write("in.root", {"jet_btag": jets.btag[:9]}, "short")
    fails(annotate(path, "--btag", "short.jet_btag"), "9 entries")


def test_btag_is_a_bit_mask_only_in_a_delphes_tree(jets, reco):
    levels = ak.where(jets.btag, 3 + ak.local_index(jets) % 3, ak.local_index(jets) % 3)
    path = write("in.root", branches(jets, btag=None) | {"jet_BTag": levels})
    fails(annotate(path), "jet_BTag", "--btag-min", "--btag-bit")
    assert_same(annotated(path, "--btag-min", 3), reco)


@pytest.mark.parametrize("unfilled", [-3000.0, 0.0, np.nan])
def test_truth_flags_and_unfilled_branches_are_no_taggers(jets, reco, unfilled):
    others = {
        "jet_isB": jets.label % 3 == 1,
        "jet_DL1r": 4.0 * jets.btag - 1,
        "jet_MV2c10": 0 * jets.pt + unfilled,
    }
    path = write("in.root", branches(jets, btag=None) | others | {"jet_truthBtag": jets.btag})
    for options in ((), ("--btag", "jet_MV2c10", "--btag-min", 0.8)):
        result = annotate(path, *options)
        fails(result, "--btag-min")
        assert result.stderr.partition(" from ")[2].startswith("jet_DL1r;")
    assert_same(annotated(path, "--btag", "jet_DL1r", "--btag-min", 1), reco)


def test_a_tag_that_is_never_set_asks_in_a_file_but_not_in_chosen_events(jets, pairton):
    untagged = ak.with_field(jets, 0 * jets.btag, "btag")
    fails(annotate(write("in.root", branches(untagged))), "never filled", "--btag none")
    assert_same(pairton(untagged), pairton(jets, btag="none"))


def test_the_inputs_of_a_tagger_are_not_offered(jets):
    inputs = {f"Jet_DeepCSV_trackSip3dVal_{i}": jets.eta for i in range(25)}
    result = annotate(write("in.root", nanoaod(jets) | inputs, "Events"))
    fails(result, "Jet_btagDeepFlavB")
    assert "DeepCSV" not in result.stderr


@pytest.mark.parametrize(("pt", "fourth", "unit"), [(1000, 1, "MeV"), (1, 1000, "GeV")])
@pytest.mark.parametrize("name", ["mass", "E"])
def test_mixed_units(jets, pt, fourth, unit, name):
    stored = getattr(vector.zip({k: jets[k] for k in ("pt", "eta", "phi", "mass")}), name)
    columns = branches(jets, mass=None) | {"jet_pt": pt * jets.pt, f"jet_{name}": fourth * stored}
    fails(annotate(write("in.root", columns), "--unit", unit), "same unit")


@pytest.mark.parametrize(
    "names",
    [
        ("met_et", "met_phi"),
        ("met", "met_phi"),
        ("MET", "METPhi"),
        ("PFMET_pt", "PFMET_phi"),
        ("met_met_NOSYS", "met_phi_NOSYS"),
        ("met_px", "met_py"),
    ],
)
def test_names_of_the_missing_momentum(ljets, names):
    jets, leptons, met, wanted = ljets
    values = (
        (met.pt * np.cos(met.phi), met.pt * np.sin(met.phi))
        if "met_px" in names
        else (met.pt, met.phi)
    )
    columns = branches(jets) | lepton_branches(leptons) | dict(zip(names, values, strict=True))
    assert_same(annotated(write("in.root", columns), *LJETS), wanted)


@pytest.mark.parametrize("templates", [("lep_{}", "mu_{}"), ("MuonLoose.{}", "MuonTight.{}")])
def test_a_lepton_that_is_listed_twice(ljets, templates):
    jets, leptons, met, wanted = ljets
    columns = branches(jets) | {"met_pt": met.pt, "met_phi": met.phi}
    for template in templates:
        columns |= lepton_branches(leptons, template)
    assert_same(annotated(write("in.root", columns), *LJETS), wanted)


def test_leptons_or_missing_momentum_in_another_unit(ljets):
    jets, leptons, met, _ = ljets
    columns = branches(jets) | lepton_branches(leptons) | {"met_pt": met.pt, "met_phi": met.phi}
    for name in ("lep_pt", "met_pt"):
        fails(
            annotate(write(f"{name}.root", columns | {name: 1000 * columns[name]}), *LJETS),
            name,
            "one unit",
        )


def test_top_cp_toolkit_keeps_failing_objects_and_flags_them(ljets):
    jets, leptons, met, wanted = ljets
    jets = ak.concatenate([jets, ak.with_field(jets[:, :1], -jets.phi[:, :1], "phi")], axis=1)
    leptons = ak.concatenate([leptons, ak.with_field(leptons, -leptons.eta, "eta")], axis=1)
    columns = branches(jets, pt=None, mass=None, btag="GN2v01_FixedCutBEff_77_select")
    columns |= {"jet_pt_NOSYS": 1000 * jets.pt, "jet_m_NOSYS": 1000 * jets.mass}
    columns |= {"jet_select_baselineJvt_NOSYS": ak.local_index(jets) < ak.num(jets) - 1}
    columns |= {
        "jet_select_baselineJvt_JET_JER__1up": jets.pt < 0,
        "jet_select_GN2_FixedCutBEff_85": jets.btag,
    }
    columns |= lepton_branches(leptons, "el_{}_NOSYS", 1000) | {
        "el_select_tight_NOSYS": ak.local_index(leptons.pt) == 0
    }
    path = write(
        "in.root", columns | {"met_met_NOSYS": 1000 * met.pt, "met_phi_NOSYS": met.phi}, "reco"
    )
    options = (*LJETS, "--unit", "MeV", "--btag", "jet_GN2v01_FixedCutBEff_77_select")
    assert_same(annotated(path, *options), wanted)
    assert not ak.any(ak.num(annotated(path, *options, "--no-default-cuts").top))


@pytest.fixture
def dirty(jets):
    """NanoAOD whose second jet fails the tight ID, and whose third is an isolated muon."""
    position, muons = ak.local_index(jets), jets[:, [2, 3]]
    columns = nanoaod(jets, muons) | {
        "Jet_jetId": ak.values_astype(ak.where(position == 1, 0, 6), np.uint8)
    }
    columns["Muon_pfRelIso04_all"] = ak.Array([[0.01, 2.0]] * len(jets)) + 0 * muons.pt
    near_muon = vector.zip({k: jets[k] for k in ("pt", "eta", "phi")})
    is_muon = (near_muon.deltaR(near_muon[:, 2]) < 0.4) & (abs(jets.eta[:, 2]) < 2.5)
    return write("nano.root", columns, "Events"), position != 1, ~is_muon


def test_nanoaod_jets_that_fail_the_id_or_are_leptons_are_left_out(jets, pairton, reco, dirty):
    path, tight, clean = dirty
    output = succeeds(annotate(path, *NANO_TAGS))
    assert all(
        text in output
        for text in (
            "Events (NanoAOD)",
            "jets Jet",
            "GeV",
            "tight jet ID",
            "Muon (tightId",
            "% of",
            "too few",
        )
    )
    assert_same(annotated(path, *NANO_TAGS), pairton(jets, mask=tight & clean))
    assert_same(annotated(path, *NANO_TAGS, "--no-default-cuts"), reco)
    assert_same(annotated(path, *NANO_TAGS, "--jet-cut", "jetId >= 0"), pairton(jets, mask=clean))
    assert_same(annotated(path, *NANO_TAGS, "--lepton-cut", "pt>5000"), pairton(jets, mask=tight))

    events = NanoEventsFactory.from_root({str(path): "Events"}, schemaclass=NanoAODSchema).events()
    tagged = Pairton.load(btag="btagDeepFlavB", btag_min=0.5)
    assert_same(tagged(events), pairton(jets, mask=tight & clean))
    assert_same(tagged(events.Jet), pairton(jets, mask=tight & clean))


def test_nanoaod_v15_has_what_the_id_is_made_from(jets, pairton):
    fake = ak.local_index(jets) == 0
    made_from = {
        "chHEF": 0.5,
        "neHEF": 0.1,
        "neEmEF": ak.where(fake, 0.95, 0.2),
        "chMultiplicity": 9,
        "neMultiplicity": 5,
    }
    columns = nanoaod(jets) | {
        f"Jet_{name}": 0 * jets.pt + value for name, value in made_from.items()
    }
    del columns["Jet_jetId"]
    assert_same(
        annotated(write("in.root", columns, "Events"), *NANO_TAGS), pairton(jets, mask=~fake)
    )


def test_cuts(jets, pairton):
    assert_same(
        pairton(jets, jet_cut=["pt>30", "|eta|<2.1"]), pairton(jets, pt_min=30, eta_max=2.1)
    )
    assert_same(pairton(jets, jet_cut="pt>20"), pairton(jets, pt_min=20))
    assert_same(pairton(jets, jet_cut="label!=1"), pairton(jets, mask=jets.label != 1))
    path = write("in.root", branches(jets))
    for cut, message in (
        ("pt>>3", "comparison"),
        ("__import__('os')>1", "comparison"),
        ("id>1", "no field id"),
    ):
        fails(annotate(path, "--jet-cut", cut), "--jet-cut", message)
    fails(annotate(path, "--lepton-cut", "iso<1"), "--lepton-cut", "no lepton has")


def test_a_lepton_cut_on_pt_replaces_the_default(ljets):
    jets, leptons, met, _ = ljets
    soft, pairton = ak.with_field(leptons, 20.0, "pt"), Pairton.load("ttbar-ljets")
    assert not ak.any(ak.num(pairton(jets, leptons=soft, met=met).top))
    assert ak.sum(ak.num(pairton(jets, leptons=soft, met=met, lepton_cut="pt>15").top)) > 100


def test_one_lepton_or_none_and_one_event(ljets):
    jets, leptons, met, wanted = ljets
    pairton, gone = Pairton.load("ttbar-ljets"), np.arange(len(jets)) == 0
    got = pairton(jets, leptons=ak.mask(ak.firsts(leptons), ~gone), met=met)
    assert indices(got) == [[], *indices(wanted[1:])]
    events = ak.zip({"Jet": jets, "Muon": leptons, "MET": met}, depth_limit=1)
    row = int(ak.argmax(wanted.prob))
    for one in (pairton(events[row]), pairton(jets[row], leptons=leptons[row], met=met[row])):
        assert one.top.bJetIdx.tolist() == wanted[row].top.bJetIdx.tolist()


def test_physlite_is_in_mev_and_has_no_tag(jets, pairton):
    mev = ak.zip({"pt": 1000 * jets.pt, "eta": jets.eta, "phi": jets.phi, "mass": 1000 * jets.mass})
    columns = branches(mev, "AnalysisJetsAuxDyn.{}", mass="m", btag=None)
    columns |= branches(mev, "AnalysisLargeRJetsAuxDyn.{}", mass="m", btag=None)
    path = write("in.root", columns, "CollectionTree")
    fails(annotate(path), "AnalysisJetsAuxDyn has no b-tag")
    fails(annotate(path, "--btag", "none"), "--unit MeV")
    assert_same(annotated(path, "--btag", "none", "--unit", "MeV"), pairton(jets, btag="none"))


def test_spanets_masks_weights_lepton_targets_and_sines(ljets):
    jets, leptons, met, _ = ljets
    trained = np.arange(len(jets)) % 2 == 0
    with h5py.File("sample.h5", "w") as file:
        for group, objects in (("Source", jets), ("Lepton", ak.firsts(leptons)), ("Met", met)):
            fields = {k: objects[k] for k in objects.fields if k not in ("phi", "label")}
            for name, values in (
                fields | {"sin_phi": np.sin(objects.phi), "cos_phi": np.cos(objects.phi)}
            ).items():
                file[f"INPUTS/{group}/{name}"] = (
                    padded(values, 77) if values.ndim == 2 else values.to_numpy()
                )
        file["INPUTS/Source/MASK"] = padded(jets.pt > 0, False)
        for slot, name in enumerate(["ht/b", "ht/q1", "ht/q2", "lt/b"], 1):
            file[f"TARGETS/{name}"] = ak.fill_none(
                ak.firsts(ak.local_index(jets)[jets.label == slot]), -1
            ).to_numpy()
        file["TARGETS/lt/l"], file["TARGETS/lt/MASK"], file["TARGETS/lt/WEIGHT"] = (
            0 * trained,
            trained,
            1.0 * trained,
        )
    with open_labelled("sample.h5", InputOptions(), Topology.load("ttbar-ljets")) as file:
        events = Events.concatenate(list(file.labelled_chunks(130)))
    assert (
        events.jagged("label").tolist()
        == ak.where((jets.label == 4) & ~trained, 0, jets.label).tolist()
    )
    np.testing.assert_allclose(events.jets["phi"], flat(jets.phi), atol=1e-5)
    np.testing.assert_allclose(events.columns["met_phi"], met.phi, atol=1e-5)


def test_an_error_spells_an_option_as_its_caller_does(jets, pairton):
    fails(annotate(write("in.root", branches(jets)), "--pt-min", -1), "--pt-min:")
    with pytest.raises(PairtonError, match=r"^pt_min=:"):
        pairton(jets, pt_min=-1)
    with pytest.raises(PairtonError, match=r"^ptmin=: unknown option"):
        Pairton.load(ptmin=30)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("allhad_stale_padding", ""),
        ("allhad_cartesian", ""),
        ("allhad_never_closed", ""),
        ("allhad_tags_apart", "--tree events --btag tags.jet_btag"),
        ("allhad_working_points", "--btag-min 3"),
        ("ljets_atlas_2020", "--unit MeV --btag jet_MV2c10 --btag-min 0.83"),
        ("ljets_atlas_2025", "--btag jet_btag_quantile --btag-min 4"),
        ("ljets_topcptoolkit", "--unit MeV --btag jet_GN2v01_FixedCutBEff_77_select"),
        ("ljets_phase2", ""),
        ("ljets_listed_twice", ""),
        ("ljets_minus_999", ""),
    ],
)
def test_the_shared_cases(shared, name, options):
    clean = name.partition("_")[0]
    model = LJETS if clean == "ljets" else ()
    wanted = annotated(shared / f"cases/{clean}.root", *model)
    assert indices(annotated(shared / f"cases/{name}.root", *model, *options.split())) == indices(
        wanted
    )
