"""Jet variations skip the network where they can, and still give the results of separate runs."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from helpers import SAMPLE, branches, flat, read_jets

from pairton_hep import JetResolution, JetScale, Pairton, PairtonProcessor
from pairton_hep.analysis import reruns
from pairton_hep.inputs.events import Events
from pairton_hep.model import batching
from pairton_hep.model.weights import save_model

SCALES = {f"scale_{i}": JetScale(1 + i / 400) for i in range(-6, 7) if i}


@pytest.fixture
def network_calls(monkeypatch):
    """The number of events in each call of the network."""
    calls, run = [], batching.run

    def counted(assign, groups, *others):
        calls.append(sum(map(len, groups)))
        return run(assign, groups, *others)

    monkeypatch.setattr(batching, "run", counted)
    return calls


def process(jets, **options):
    events = ak.zip(branches(jets), depth_limit=1)
    return PairtonProcessor(threads=1, **options).process(events)["events"]


def scaled(jets, factor):
    return ak.with_field(ak.with_field(jets, jets.pt * factor, "pt"), jets.mass * factor, "mass")


@pytest.mark.parametrize("min_prob", [0, 0.05, 0.3])
def test_variations_give_the_histograms_of_separate_runs(jets, min_prob):
    variations = SCALES | {"smeared": JetResolution(0.02)}
    together = process(jets, variations=variations, min_prob=min_prob, min_btags=1)
    for name, variation in variations.items():
        alone = process(scaled(jets, variation(None, jets)), min_prob=min_prob, min_btags=1)
        for key in ("top_mass", "cutflow"):
            assert np.array_equal(
                together[key][name, :].values(), alone[key]["nominal", :].values()
            )


def test_variations_share_batches_and_skip_hopeless_events(jets, network_calls):
    process(jets, variations=SCALES)
    nominal, *varied = network_calls
    assert len(varied) == 2
    assert sum(varied) == pytest.approx(len(SCALES) * nominal, rel=0.02)
    network_calls.clear()
    process(jets, variations=SCALES, min_prob=0.5)
    assert 0 < sum(network_calls[1:]) < 0.6 * sum(varied)


def test_a_change_to_unselected_jets_needs_no_network(jets, network_calls):
    def forward_only(events, jets):
        return 1 + 0.1 * (abs(jets.eta) > 2.5)

    assert ak.any(abs(jets.eta) > 2.5)
    process(jets, variations={"forward": forward_only})
    assert sum(network_calls[1:]) == 0


def test_a_weight_that_needs_the_candidates_gets_them_all(jets):
    options = {"weight": lambda events, reco: reco.prob, "min_prob": 0.5}
    together = process(jets, variations={"up": JetScale(1.01)}, **options)["cutflow"]["up", :]
    alone = process(scaled(jets, 1.01), **options)["cutflow"]["nominal", :]
    np.testing.assert_allclose(together.values(), alone.values(), rtol=1e-5)


def test_only_models_with_a_measured_bound_skip_events(pairton):
    save_model(own := Path("own"), pairton.model.network, pairton.selection, {})
    assert reruns.has_measured_bound(pairton)
    for options in ({"model": own}, {"decoder": "iterative"}, {"partial": True}):
        assert not reruns.has_measured_bound(Pairton.load(**options))


@pytest.mark.parametrize("model", ["ttbar", "ttbar-anymass"])
@pytest.mark.parametrize("factor", [0.97, 1.01])
def test_the_bound_holds_for_the_shipped_weights(model, factor):
    pairton, jets = Pairton.load(model), read_jets(SAMPLE, 3000)
    jets = jets[abs(jets.pt - 25) > 1]
    before, after = (flat(pairton(scaled(jets, f)).prob) for f in (1, factor))
    for cut in (0.05, 0.2, 0.5):
        assert np.all(reruns.may_reach(cut, before, abs(factor - 1))[after >= cut])


def test_any_change_but_one_of_scale_counts_as_unbounded():
    ones = np.ones(5, np.float32)
    jets = {"pt": 100 * ones, "mass": 10 * ones, "btag": ones > 0}
    columns = {"met_pt": np.full(6, 40.0), "met_phi": np.zeros(6)}
    nominal = Events(np.array([1, 1, 0, 1, 1, 1]), jets, columns)
    varied = replace(nominal, columns=columns | {"met_pt": np.array([40, 40, 45, 40, 40, 40.0])})
    varied = varied.with_jets(
        pt=np.float32([102, 100, 100, 100, 100]),
        mass=np.float32([10, 7, 10, 10, 10]),
        btag=np.array([1, 1, 0, 1, 1]) > 0,
    )
    shifts = reruns.largest_shifts(
        reruns.Seen(varied, np.array([1, 1, 1, 0, 1]) > 0), reruns.Seen(nominal, ones > 0)
    )
    np.testing.assert_allclose(shifts, [0.02, 0.3, 0.1, np.inf, np.inf, 0], rtol=1e-5)
