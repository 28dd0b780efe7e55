import json
from itertools import permutations
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import vector
from helpers import SAMPLE, branches, fails, hep, read_jets, succeeds, write

from pairton_hep.evaluation import metrics
from pairton_hep.evaluation.chi2 import ChiSquared
from pairton_hep.evaluation.outcomes import Outcome, labelled_events


def figures(*arguments):
    succeeds(hep("evaluate", *arguments, "--json", "out.json", "--overwrite"))
    return json.loads(Path("out.json").read_text())


def test_efficiencies_equal_a_count_in_plain_python(pairton):
    jets = read_jets(SAMPLE)
    counts = {kind: np.zeros(2, int) for kind in ("Event", "Top", "W")}
    for event, reco in zip(jets.tolist(), pairton(jets).tolist(), strict=True):
        selected = [jet for jet in event if jet["pt"] > 25 and abs(jet["eta"]) < 2.5]
        if len(selected) < 6 or sum(jet["btag"] for jet in selected) < 2:
            continue
        present = {jet["label"] for jet in selected}
        found = [
            (event[top["bJetIdx"]]["label"], {event[w[i]]["label"] for i in ("jetIdx1", "jetIdx2")})
            for top, w in zip(reco["top"], reco["w"], strict=True)
        ]
        truths = [(1, {2, 3}), (4, {5, 6})]
        counts["Event"] += [all(t in found for t in truths), present >= {1, 2, 3, 4, 5, 6}]
        for b, w in truths:
            counts["Top"] += [(b, w) in found, present >= {b, *w}]
            counts["W"] += [any(w == pair for _, pair in found), present >= w]
    got = figures(SAMPLE)["methods"]["joint"]["efficiency"]
    assert {k: [v["all"]["passed"], v["all"]["total"]] for k, v in got.items()} == {
        k: v.tolist() for k, v in counts.items()
    }
    assert sum(got["Event"][n]["total"] for n in ("6", "7", "8+")) == counts["Event"][1]


def test_the_baseline_equals_a_plain_loop(pairton):
    events = next(labelled_events(pairton, [SAMPLE], lambda n: None))
    events = events.keep((events.counts >= 6) & (events.count(events.jets["btag"]) >= 2))
    baseline = ChiSquared.calibrated(pairton.model.network, events)
    (w_mass, w_width), (gap, gap_width) = baseline.peaks["W"], baseline.peaks["Top"]
    assert (w_mass, gap) == pytest.approx((78, 84), abs=4)
    events = next(events.keep(events.counts <= 7).split(12))
    masses = pairton.assign(events, baseline).candidates().collections["Top"].fields["mass"]
    p = vector.array({k: events.jets[k].astype(float) for k in ("pt", "eta", "phi", "mass")})
    for start, count, got in zip(events.starts, events.counts, masses.reshape(-1, 2), strict=True):
        orders = start + np.array(list(permutations(range(count), 6))).reshape(-1, 2, 3)
        orders = orders[events.jets["btag"][orders[:, :, 0]].all(1)]
        w, top = p[orders[..., 1:]].sum(axis=2).mass, p[orders].sum(axis=2).mass
        chi2 = (((w - w_mass) / w_width) ** 2 + ((top - w - gap) / gap_width) ** 2).sum(1)
        np.testing.assert_allclose(sorted(got), sorted(top[chi2.argmin()]), rtol=1e-4)


def test_reliability_and_purity():
    outcome = Outcome(
        np.ones(20, bool),
        np.sign(np.arange(20) % 4),
        np.arange(20) / 20,
        np.zeros(20),
        np.zeros(20),
    )
    deciles = metrics.reliability(outcome)
    assert [(d["prob"], d["value"]) for d in deciles[:2]] == [(0.025, 0.5), (0.125, 1.0)]
    assert metrics.purity_curve(outcome)[2][:5].tolist() == [1, 1, 1, 0.75, 0.8]
    assert metrics.rate(50, 100)["low"] == pytest.approx(0.445, abs=0.001)


def test_the_table_and_the_pictures(jets):
    output = succeeds(hep("evaluate", SAMPLE, "--plot", "trust.png"))
    assert all(word in output for word in ("6 jets", "8+ jets", "chi2", "±", "purity"))
    assert Path("trust.png").stat().st_size > 50_000
    unmatched = write("qcd.root", branches(jets) | {"jet_truthmatch": 0 * jets.label})
    assert "0 of them fully matched" in succeeds(hep("evaluate", unmatched, "--plot", "none.png"))
    fails(hep("evaluate", SAMPLE, "--pt-min", 900), "no event has 6 selected jets")


def test_an_efficiency_of_one_has_an_asymmetric_interval(jets, pairton):
    labelled = ak.zip(branches(jets) | {"jet_truthmatch": jets.label}, depth_limit=1)
    right = labelled[pairton(labelled, truth=True).match == 1][:8]
    path = write("right.root", {name: right[name] for name in right.fields})
    assert "100.0 +0.0 −20.6" in succeeds(hep("evaluate", path, "--min-btags", 0))


def test_chunks_add_up():
    jets = ak.concatenate([read_jets(SAMPLE)] * 15)
    once, many = (
        figures(SAMPLE),
        figures(write("many.root", branches(jets) | {"jet_truthmatch": jets.label})),
    )
    assert many["selected"] == 15 * once["selected"] > 20_000
    assert many["methods"]["joint"]["efficiency"]["Top"]["all"]["value"] == pytest.approx(
        once["methods"]["joint"]["efficiency"]["Top"]["all"]["value"], abs=1e-3
    )
