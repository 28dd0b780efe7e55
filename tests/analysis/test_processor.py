"""PairtonProcessor under coffea's real executors."""

import json
import os
import signal
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import pytest
import uhi.io.json
import uproot
from coffea import processor
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from distributed import Client, LocalCluster
from helpers import (
    DELPHES_JETS_ADD,
    EXAMPLE,
    annotate,
    assert_same,
    branches,
    flat,
    run,
    succeeds,
    write,
)

from pairton_hep import (
    JetResolution,
    JetScale,
    Pairton,
    PairtonError,
    PairtonProcessor,
    attach_candidates,
    read_candidates,
    save_histograms,
)
from pairton_hep.common.parallel import available_cores

VARIATIONS = {"up": JetScale(1.05), "smeared": JetResolution(0.1)}
DELPHES_JETS = {"filter_name": ["Jet_size", "Jet.PT", "Jet.Eta", "Jet.Phi", "Jet.Mass", "Jet.BTag"]}


@pytest.fixture
def weights(jets):
    return np.where(np.arange(len(jets)) % 4 == 0, -0.5, 2.0)


@pytest.fixture
def fileset(jets, weights):
    write("mc.root", branches(jets) | {"genWeight": weights})
    write("data.root", branches(jets[:150]))
    return {
        name: {"files": {str(Path(f"{name}.root").resolve()): "events"}} for name in ("mc", "data")
    }


def filled(reco, weights):
    per_top = flat(ak.broadcast_arrays(weights, reco.top.mass)[0])
    return (
        hist.Hist.new.Reg(80, 0, 400)
        .Weight()
        .fill(flat(reco.top.mass), weight=per_top)
        .view(flow=True)
    )


def assert_same_histograms(first, second):
    for dataset, results in first.items():
        for name, value in results.items():
            if isinstance(value, hist.Hist) and name != "prob":
                np.testing.assert_allclose(
                    value.values(flow=True), second[dataset][name].values(flow=True), err_msg=name
                )
        assert results["sumw"] == second[dataset]["sumw"]


def test_weighted_histograms_and_cutflow(fileset, jets, reco, weights):
    out = run(fileset, PairtonProcessor(min_btags=2, min_prob=0.1))
    tagged = ak.to_numpy(ak.sum(jets.btag[(jets.pt > 25) & (abs(jets.eta) < 2.5)], axis=1) >= 2)
    found = ak.to_numpy(ak.num(reco.top) == 2)
    final = found & tagged & ak.to_numpy(reco.prob >= 0.1)
    assert (
        out["mc"]["top_mass"]["nominal", :].view(flow=True).tolist()
        == filled(reco[final], weights[final]).tolist()
    )
    assert out["mc"]["cutflow"].values().tolist() == [
        [weights[rows].sum() for rows in (..., ..., found, found & tagged, final)]
    ]
    assert (out["mc"]["sumw"], out["mc"]["entries"], out["data"]["sumw"]) == (
        weights.sum(),
        600,
        150,
    )
    pair = (reco.top[final, 0] + reco.top[final, 1]).mass
    assert (
        out["mc"]["ttbar_mass"].values()[0].tolist()
        == np.histogram(pair, 80, (0, 2000), weights=weights[final])[0].tolist()
    )
    assert {"w_mass", "top_pt"} <= set(out["mc"])


def test_variations_redo_the_selection_and_the_assignment(fileset, pairton, jets, weights):
    rules = {
        "jet_mask": lambda events: events.jet_pt > 30,
        "event_selection": lambda events: ak.sum(events.jet_pt, axis=1) > 450,
        "btag": lambda events: (events.jet_btag > 0) & (events.jet_pt > 50),
    }
    out = run(fileset, PairtonProcessor(variations=VARIATIONS, **rules))["mc"]
    for name, factor in (
        ("nominal", 1),
        ("up", 1.05),
        ("smeared", VARIATIONS["smeared"](None, jets)),
    ):
        varied = ak.with_field(
            ak.with_field(jets, jets.pt * factor, "pt"), jets.mass * factor, "mass"
        )
        rows = ak.to_numpy(ak.sum(varied.pt, axis=1) > 450)
        reco = pairton(varied, mask=varied.pt > 30, btag=(jets.btag > 0) & (varied.pt > 50))
        assert (
            out["top_mass"][name, :].view(flow=True).tolist()
            == filled(reco[rows], weights[rows]).tolist()
        )
    assert out["cutflow"]["up", "candidates"].value > out["cutflow"]["nominal", "candidates"].value


def test_the_resolution_variation_is_gaussian(jets):
    factor = flat(JetResolution(0.1)(None, jets))
    assert (factor.mean(), factor.std()) == pytest.approx((1, 0.1), abs=0.005)
    assert abs(np.corrcoef(factor, flat(JetResolution(0.1, seed=1)(None, jets)))[0, 1]) < 0.05


def test_chunks_with_nothing_in_them(fileset):
    out = run(fileset, PairtonProcessor(event_selection=lambda events: ak.num(events.jet_pt) > 99))
    assert out["mc"]["top_mass"].sum().value == 0
    events = NanoEventsFactory.from_root({"mc.root": "events"}, schemaclass=BaseSchema).events()
    assert PairtonProcessor(variations=VARIATIONS).process(events[:0])["events"]["entries"] == 0


def test_processes_return_columns_in_order(fileset, reco):
    instance = PairtonProcessor(columns=True, variations=VARIATIONS)
    out = run(fileset, instance, processor.FuturesExecutor(workers=2, status=False), chunksize=100)
    assert_same_histograms(out, run(fileset, instance))
    (columns,) = out["mc"]["candidates"].values()
    assert columns.entry.tolist() == list(range(600))
    assert_same(columns, reco)
    assert ak.all(columns.top.px == reco.top.px)


def test_dask_survives_a_killed_worker(fileset, tmp_path):
    marker = tmp_path / "killed"

    def fatal_once(events):
        if events.metadata["entrystart"] == 300 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.full(len(events), available_cores() == 1)

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        instance = PairtonProcessor(variations=VARIATIONS, event_selection=fatal_once)
        out = run(
            fileset, instance, processor.DaskExecutor(client=client, status=False), chunksize=150
        )
    assert marker.exists()
    assert_same_histograms(out, run(fileset, PairtonProcessor(variations=VARIATIONS)))


def test_the_batch_systems_share_of_cores_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cores() == 1


def delphes_events(mode, **options):
    options |= (
        {"uproot_options" if mode == "dask" else "iteritems_options": DELPHES_JETS}
        if mode != "virtual"
        else {}
    )
    return NanoEventsFactory.from_root(
        {str(EXAMPLE): "Delphes"}, schemaclass=DelphesSchema, mode=mode, **options
    ).events()


@pytest.mark.parametrize("mode", ["virtual", "eager"])
def test_delphes_nanoevents(pairton, mode):
    succeeds(annotate(EXAMPLE, "-o", "out.root"))
    events = delphes_events(mode)
    reco = pairton(events.Jet)
    assert_same(reco, read_candidates("out.root"))
    assert_same(pairton(events), reco)
    events["top"], events["w"] = reco.top, reco.w
    if DELPHES_JETS_ADD:
        top = events.w + events.Jet[events.top.bJetIdx]
        np.testing.assert_allclose(flat(top.mass), flat(events.top.mass), rtol=1e-3)
    got = PairtonProcessor().process(events)["events"]["top_mass"]
    assert got.values(flow=True)[0].tolist() == filled(reco, 1.0).value.tolist()


def test_the_scaled_lower_case_fields_win(pairton):
    jets = delphes_events("virtual", entry_stop=300).Jet
    jets["pt"] = 0.1 * jets.pt
    assert ak.sum(ak.num(pairton(jets).top)) == 0


def test_only_what_is_needed_is_read():
    log = []
    events = delphes_events("virtual", access_log=log, entry_stop=300)
    PairtonProcessor(variations=VARIATIONS, jet_mask=lambda e: e.Jet.PT > 30).process(events)
    assert {getattr(entry, "branch", entry).rpartition("/")[2] for entry in log} <= {
        *DELPHES_JETS["filter_name"],
        "Event.Weight",
        "Event_size",
        *(
            f"{name}{leaf}"
            for name in ("Electron", "Muon", "MissingET")
            for leaf in ("_size", ".PT", ".MET", ".Eta", ".Phi")
        ),
    }


def test_dask_awkward(fileset, jets, reco):
    dak = pytest.importorskip("dask_awkward")
    lazy = dak.from_awkward(jets, 3)
    assert_same(Pairton.load()(lazy, btag=lazy.btag > 0).compute(scheduler="synchronous"), reco)

    instance = PairtonProcessor(variations=VARIATIONS, jet_mask=lambda events: events.Jet.pt > 30)
    delayed = instance.process(delphes_events("dask", steps_per_file=2))
    assert_same_histograms(
        delayed.compute(scheduler="synchronous"), instance.process(delphes_events("virtual"))
    )


def test_nanoaod_and_an_older_delphes(shared):
    nano = {"tt": {"files": {str(shared / "public/nano_tt_v15.root"): "Events"}}}
    out = run(nano, PairtonProcessor(btag=lambda e: e.Jet.btagPNetB > 0.25), schema=NanoAODSchema)[
        "tt"
    ]
    assert out["sumw"] == pytest.approx(
        ak.sum(uproot.open(shared / "public/nano_tt_v15.root")["Events/genWeight"].array()),
        rel=1e-5,
    )
    assert 140 < out["top_mass"].axes["mass"].centers[out["top_mass"].values()[0].argmax()] < 190
    old = {"tt": {"files": {str(shared / "public/uproot-issue513.root"): "Delphes"}}}
    out = run(
        old, PairtonProcessor(variations=VARIATIONS, jet_mask=lambda e: e["Jet/Jet.PT"] > 25)
    )["tt"]
    weights = uproot.open(shared / "public/uproot-issue513.root")["Delphes/Event.Weight"].array()
    assert out["sumw"] == pytest.approx(ak.sum(weights), rel=1e-5, abs=0)
    assert out["cutflow"]["nominal", "candidates"].variance > 0


def test_histogram_files(fileset):
    out = run(fileset, PairtonProcessor(variations=VARIATIONS))
    save_histograms(out, "h.root")
    save_histograms(out, "h.json")
    stored = json.loads(Path("h.json").read_text(), object_hook=uhi.io.json.object_hook)
    assert (
        hist.Hist(stored["mc/top_mass"]).view(flow=True).tolist()
        == out["mc"]["top_mass"].view(flow=True).tolist()
    )
    with uproot.open("h.root") as file:
        assert (
            file["mc/w_mass/up"].variances().tolist()
            == out["mc"]["w_mass"]["up", :].variances().tolist()
        )
        assert file["mc/cutflow/nominal"].values()[0] == out["mc"]["sumw"]
    with pytest.raises(PairtonError, match=r"\.root or \.json"):
        save_histograms(out, "h.pkl")


@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_attaching_stored_candidates(example, options):
    def b_pt(events):
        events = attach_candidates(events)
        return {"sum": float(ak.sum(events.Jet[events.reco.top.bJetIdx].pt * events.reco.prob))}

    fileset = {"tt": {"files": {str(example): "Delphes"}}}
    succeeds(annotate(example, *options))
    reco = read_candidates(example)
    wanted = ak.sum(uproot.open(example)["Delphes/Jet.PT"].array()[reco.top.bJetIdx] * reco.prob)
    assert run(fileset, b_pt, schema=DelphesSchema, chunksize=1500)["sum"] == pytest.approx(
        wanted, rel=1e-4
    )


def test_attaching_refuses_what_would_be_wrong(fileset):
    def attached(friend=None, rows=slice(None)):
        metadata = {"filename": "mc.root", "treename": "events", "entrystart": 0, "entrystop": 600}
        events = NanoEventsFactory.from_root(
            {"mc.root": "events"}, schemaclass=BaseSchema, metadata=metadata
        ).events()
        return attach_candidates(events[rows], friend)

    succeeds(annotate("mc.root", "data.root"))
    with pytest.raises(PairtonError, match="another file"):
        attached("data.pairton.root")
    with pytest.raises(PairtonError, match="before selecting"):
        attached(rows=slice(5))
    succeeds(annotate("mc.root", "--in-place", "--pt-min", 30))
    with pytest.raises(PairtonError, match="choose with friend="):
        attached()
