"""Weights, variations, regions and own histograms in one pass; and from there to a result."""

import json
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import pytest
import uproot
import vector
from coffea.analysis_tools import Weights
from coffea.nanoevents import DelphesSchema, NanoAODSchema, NanoEventsFactory, TreeMakerSchema
from helpers import (
    DATA,
    DELPHES_JETS_ADD,
    EXAMPLE,
    annotated,
    branches,
    flat,
    nanoaod,
    padded,
    read_jets,
    run,
    write,
)

from pairton_hep import (
    JetScale,
    Pairton,
    PairtonError,
    PairtonProcessor,
    normalise,
    plot_stack,
    save_histograms,
    save_templates,
)
from pairton_hep.analysis.plots import mass_histograms, uncertainty_band
from pairton_hep.inputs.trees import TreeColumns
from pairton_hep.outputs.read_back import attach_candidates

TAGS = {"btag": "btagDeepFlavB", "btag_min": 0.5}


def process(columns, schema=None, tree="events", **options):
    Path("in.root").unlink(missing_ok=True)
    fileset = {"mc": {"files": {str(write("in.root", columns, tree).resolve()): tree}}}
    return run(fileset, PairtonProcessor(**options), schema=schema)["mc"]


def assert_equal(first, second):
    np.testing.assert_allclose(first.values(flow=True), second.values(flow=True), atol=1e-9)
    np.testing.assert_allclose(first.variances(flow=True), second.variances(flow=True), atol=1e-9)


@pytest.mark.parametrize(
    "name", ["mcWeight", "Weight", "weight_mc_NOSYS", "EventWeight", "evt_weight", "mc_weight"]
)
def test_usual_names_of_weights(jets, name):
    assert process(branches(jets) | {name: np.full(600, -2.5)})["sumw"] == -1500


def test_unusual_weights_ask_and_unfilled_ones_are_data(jets):
    columns = branches(jets) | {"totalWeightNominal": np.full(600, 3.0), "jet_weight": jets.pt}
    with pytest.raises(Exception, match="Failed processing") as error:
        process(columns)
    assert 'weight=, from totalWeightNominal; or use weight="none"' in str(error.value.__cause__)
    assert process(columns, weight="totalWeightNominal")["sumw"] == 1800
    assert process(columns, weight="none")["sumw"] == 600
    assert process(branches(jets) | {"mcWeight": np.zeros(600)})["sumw"] == 600


def test_the_generators_sum_is_there_beside_scale_factors(jets):
    columns = nanoaod(jets) | {"genWeight": np.full(600, 2.0)}
    out = process(columns, NanoAODSchema, "Events", weight=lambda e: 0.9 * e.genWeight, **TAGS)
    assert (out["sumw"], out["sumw_generator"], out["sumw_unskimmed"]) == pytest.approx(
        (1080, 1200, 1200)
    )
    write("in.root", {"genEventSumw": np.array([3000.0, 2000.0])}, "Runs")
    Path("in.root").rename("skim.root")
    out = run(
        {"mc": {"files": {"skim.root": "Events"}}}, PairtonProcessor(**TAGS), schema=NanoAODSchema
    )
    assert out["mc"]["sumw_unskimmed"] == pytest.approx(5000)


@pytest.fixture(scope="module")
def ljets():
    tree = uproot.open(DATA / "ttbar-ljets.root")["Delphes"].arrays(entry_stop=300)
    others = {name: tree[name] for name in tree.fields if name.startswith(("lepton", "met"))}
    return read_jets(DATA / "ttbar-ljets.root", 300), others


@pytest.mark.parametrize("cut", [None, lambda events: events.met_pt > 0])
@pytest.mark.parametrize("filler", [-999, 0, 9999])
def test_padding_does_not_move_the_missing_momentum(ljets, filler, cut):
    jets, others = ljets
    options = {"model": "ttbar-ljets", "variations": {"up": JetScale(1.03)}, "event_selection": cut}
    filled = {
        name: padded(array, filler * (name != "jet_btag")) for name, array in branches(jets).items()
    }
    assert_equal(
        *(
            process(columns | others, **options)["lep_top_pt"]
            for columns in (branches(jets), filled)
        )
    )


@pytest.mark.parametrize("model", ["ttbar", "ttbar-ljets"])
def test_a_cut_sees_the_varied_missing_momentum(ljets, model):
    jets, others = ljets
    out = process(
        branches(jets) | others,
        model=model,
        variations={"up": JetScale(1.3)},
        event_selection=lambda e: e.met_pt > 50,
    )
    shifted = [
        others["met_pt"] * f(others["met_phi"]) - 0.3 * ak.sum(jets.pt * f(jets.phi), axis=1)
        for f in (np.cos, np.sin)
    ]
    assert out["cutflow"]["up", "selection"].value == ak.sum(np.hypot(*shifted) > 50)
    assert out["cutflow"]["nominal", "selection"].value == ak.sum(others["met_pt"] > 50)


def scaled(jets, factor):
    return ak.with_field(ak.with_field(jets, jets.pt * factor, "pt"), jets.mass * factor, "mass")


def by_flavour(events, jets):
    return ak.where(jets.hadronFlavour == 5, np.float32(1.25), np.float32(1))


VARIATIONS = {
    "factor": by_flavour,
    "collection": lambda events, jets: scaled(jets, by_flavour(events, jets)),
    "sorted": lambda events, jets: (varied := scaled(jets, by_flavour(events, jets)))[
        ak.argsort(varied.pt)
    ],
    "vectors": lambda events, jets: scaled(jets, by_flavour(events, jets))[
        ["pt", "eta", "phi", "mass"]
    ],
    "dictionary": lambda events, jets: {"jets": by_flavour(events, jets)},
}


@pytest.mark.parametrize("schema", [NanoAODSchema, None])
def test_every_form_of_a_variation(jets, pairton, schema):
    out = process(nanoaod(jets), schema, "Events", variations=VARIATIONS, **TAGS)["top_mass"]
    wanted = pairton(scaled(jets, ak.where(jets.label % 3 == 1, np.float32(1.25), np.float32(1))))
    wanted = hist.Hist(out.axes["mass"], storage="weight").fill(flat(wanted.top.mass))
    for name in VARIATIONS:
        assert_equal(out[name, :], wanted)


def test_corrected_collections_of_ones_own(ljets):
    jets, others = ljets
    columns = nanoaod(
        jets, ak.singletons(ak.zip({k: others[f"lepton_{k}"] for k in ("pt", "eta", "phi")}))
    )
    columns |= {"MET_pt": others["met_pt"], "MET_phi": others["met_phi"]}
    own = {
        "jets": lambda events: scaled(events.Jet, 1.125),
        "leptons": lambda events: events.Muon[events.Muon.pt > 40],
        "met": lambda events: ak.zip({"pt": events.MET.pt / 2, "phi": events.MET.phi}),
    }
    variations = {
        "met": lambda events, jets: {
            "met": ak.zip({"pt": events.MET.pt * 2, "phi": events.MET.phi})
        }
    }
    out = process(
        columns, NanoAODSchema, "Events", model="ttbar-ljets", variations=variations, **own, **TAGS
    )
    events = NanoEventsFactory.from_root({"in.root": "Events"}, schemaclass=NanoAODSchema).events()
    for name, met in (("nominal", own["met"](events)), ("met", events.MET)):
        wanted = Pairton.load("ttbar-ljets", **TAGS)(
            own["jets"](events), leptons=own["leptons"](events), met=met
        )
        assert_equal(
            out["lep_top_mass"][name, :],
            hist.Hist(out["top_mass"].axes["mass"], storage="weight").fill(
                flat(wanted.lep_top.mass)
            ),
        )


def event_weights(events):
    weights = Weights(len(events))
    weights.add("generator", events.genWeight)
    weights.add(
        "pileup", np.full(len(events), 0.5), np.full(len(events), 0.75), np.full(len(events), 0.25)
    )
    return weights


@pytest.fixture
def analysis(jets, monkeypatch):
    calls, assign = [], Pairton.assign
    monkeypatch.setattr(
        Pairton, "assign", lambda self, events: calls.append(len(events)) or assign(self, events)
    )
    out = process(
        branches(jets) | {"genWeight": 1.0 + np.arange(600) % 3},
        weight=event_weights,
        variations={"jes_up": JetScale(1.05), "same": JetScale(1.0)},
        regions={
            "sure": lambda events, reco: reco.prob > 0.3,
            "tagged": lambda events: ak.sum(events.jet_btag, axis=1) >= 2,
        },
        binning={"top_mass": hist.axis.Variable([0, 150, 170, 400], name="mass")},
        histograms={
            "b_pt": (
                hist.axis.Regular(10, 0, 200, name="pt"),
                lambda events, reco: events.jet_pt[reco.top.bJetIdx],
            ),
            "masses": (
                [hist.axis.Regular(5, 0, 300, name="top"), hist.axis.Integer(0, 12, name="jets")],
                lambda events, reco: [ak.firsts(reco.top.mass), ak.num(events.jet_pt)],
            ),
        },
    )
    return out, calls


def test_regions_weights_and_own_histograms_take_one_pass(analysis, jets, reco):
    out, calls = analysis
    # Under jes_up the events with enough jets run again, and under the other variation none.
    enough = ak.sum((1.05 * jets.pt > 25) & (abs(jets.eta) < 2.5), axis=1) >= 6
    assert sum(calls) == 600 + ak.sum(enough)
    assert list(out["top_mass"].axes["systematic"]) == [
        "nominal",
        "pileupDown",
        "pileupUp",
        "jes_up",
        "same",
    ]
    generator, found = 1.0 + np.arange(600) % 3, ak.num(reco.top) > 0
    for region, rows in (
        ("sure", reco.prob > 0.3),
        ("tagged", found & (ak.sum(jets.btag, axis=1) >= 2)),
    ):
        for systematic, factor in (("nominal", 0.5), ("same", 0.5), ("pileupUp", 0.75)):
            weight = factor * generator[rows]
            values = {
                "top_mass": [reco.top.mass],
                "b_pt": [jets.pt[reco.top.bJetIdx]],
                "masses": [ak.firsts(reco.top.mass), ak.num(jets)],
            }
            for name, arrays in values.items():
                got = out[name][{"systematic": systematic, "region": region}]
                *columns, weights = map(
                    flat, ak.broadcast_arrays(*(a[rows] for a in arrays), weight)
                )
                assert_equal(
                    got, hist.Hist(*got.axes, storage="weight").fill(*columns, weight=weights)
                )
            assert out["yields"][systematic, region].value == pytest.approx(weight.sum())


def test_normalising_stacking_and_templates(analysis):
    out = {"data": analysis[0], "ttbar": analysis[0]}
    scaled_out = normalise(out, {"ttbar": 300.0}, luminosity=8)
    assert_equal(scaled_out["ttbar"]["top_mass"], out["ttbar"]["top_mass"] * 2)
    assert scaled_out["data"]["top_mass"] is out["data"]["top_mass"]
    with pytest.raises(PairtonError, match="already"):
        normalise(scaled_out, {"ttbar": 1}, 1)

    histogram = out["ttbar"]["top_mass"][{"region": "sure"}]
    nominal, jes = histogram["nominal", :], histogram["jes_up", :].values()
    below, above = uncertainty_band([histogram, histogram])
    assert above**2 == pytest.approx(
        2 * nominal.variances() + nominal.values() ** 2 + (2 * (jes - nominal.values())) ** 2
    )
    assert below == pytest.approx(above)
    _, ratio = plot_stack(scaled_out, "top_mass", data="data", region="sure").axes
    assert ratio.containers[0].lines[0].get_ydata() == pytest.approx([0.5] * 3)
    with pytest.raises(PairtonError, match="choose the region from sure, tagged"):
        plot_stack(out, "top_mass")

    save_templates(scaled_out, "top_mass", "combine.root", data="data")
    save_templates(scaled_out, "top_mass", "cabinetry.root", data="data", style="cabinetry")
    with uproot.open("combine.root") as combine, uproot.open("cabinetry.root") as cabinetry:
        ends = [
            "",
            *(f"_{source}{way}" for source in ("pileup", "jes", "same") for way in ("Up", "Down")),
        ]
        assert combine["sure"].keys(cycle=False) == ["data_obs", *(f"ttbar{end}" for end in ends)]
        assert combine["sure/ttbar_jesUp"].values() == pytest.approx(2 * jes)
        assert cabinetry["sure/ttbar/jes_down"].values() == pytest.approx(
            2 * (2 * nominal.values() - jes)
        )


def test_saving_histograms_replaces_only_its_own_and_writes_all(jets):
    histogram = hist.Hist.new.Reg(3, 0, 3).Double().fill([1])
    nested = {"2018": {"mc": {"a": histogram, "sumw": 4.0}}, "b": histogram}
    for suffix in ("root", "json"):
        save_histograms(nested, f"h.{suffix}")
        save_histograms(nested, f"h.{suffix}")
        with pytest.raises(PairtonError, match="holds 2018/mc/a"):
            save_histograms({"b": histogram}, f"h.{suffix}")
    assert set(json.loads(Path("h.json").read_text())) == {"2018/mc/a", "2018/mc/sumw", "b"}
    assert uproot.open("h.root")["2018/mc/sumw"].values().tolist() == [4]
    before = write("input.root", branches(jets)).read_bytes()
    with pytest.raises(PairtonError, match="overwrite=True"):
        save_histograms(nested, "input.root")
    assert Path("input.root").read_bytes() == before
    with pytest.raises(PairtonError, match="no histograms"):
        save_histograms({"mc": {}}, "empty.root")


def test_plot_uses_event_weights(jets, reco):
    weights = 1.0 + np.arange(600) % 3
    annotated(write("in.root", branches(jets) | {"genWeight": weights}))
    got = mass_histograms("out.root", 0)["top_mass"]
    assert_equal(
        got, hist.Hist(*got.axes, storage="weight").fill_flattened(reco.top.mass, weight=weights)
    )


def test_attaching_does_not_open_the_input_tree_again(jets, reco, monkeypatch):
    annotated(
        write("in.root", nanoaod(jets), "Events"), "--btag", "Jet_btagDeepFlavB", "--btag-min", 0.5
    )
    monkeypatch.setattr(TreeColumns, "__init__", None)
    out = run(
        {"mc": {"files": {"in.root": "Events"}}},
        lambda e: {"sum": float(ak.sum(attach_candidates(e, "out.root").reco.prob))},
        schema=NanoAODSchema,
    )
    assert out["sum"] == pytest.approx(ak.sum(reco.prob), rel=1e-4)


@pytest.mark.skipif(not DELPHES_JETS_ADD, reason="this coffea cannot add Delphes jets")
def test_candidates_add_to_any_jets(jets, pairton):
    delphes = (
        NanoEventsFactory.from_root({str(EXAMPLE): "Delphes"}, schemaclass=DelphesSchema)
        .events()
        .Jet
    )
    p = vector.zip({k: jets[k] for k in ("pt", "eta", "phi", "mass")})
    fields = {"pt": p.pt, "eta": p.eta, "phi": p.phi, "energy": p.E, "btag": jets.btag}
    tree_maker = ak.zip(
        fields, with_name="PtEtaPhiELorentzVector", behavior=TreeMakerSchema.behavior()
    )
    for theirs, reco in ((delphes, annotated(EXAMPLE)), (tree_maker, pairton(tree_maker))):
        b = theirs[reco.top.bJetIdx]
        for top in (b + reco.w, reco.w + b):
            np.testing.assert_allclose(flat(top.mass), flat(reco.top.mass), rtol=2e-3)
