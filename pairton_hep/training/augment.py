"""Resample the smearing and the b-tags in each epoch, and vary the conditions of some events."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.selection import Selection
from pairton_hep.simulation.response import JET_PT_MIN, smear, with_extra_jets
from pairton_hep.simulation.tagging import flavor_class
from pairton_hep.topology import Topology
from pairton_hep.training.invented_taggers import invented_ratios, invented_tag_rates
from pairton_hep.training.samples import Sample

WIDEST = Selection(pt_min=JET_PT_MIN, eta_max=5.0)
"""The selection to use after `varied`, which puts each event's own cuts in its mask."""

# The share of events that get each variation. The model is told about cuts and likelihood ratios.
# It is not told about the rest, so most events stay as simulated, which is what most users run.
_OTHER_PT, _OTHER_ETA, _RATIOS = 0.3, 0.15, 0.3
_OTHER_TAGS, _NO_TAGS, _OTHER_SCALE, _PILE_UP = 0.2, 0.01, 0.25, 0.08
_PILE_UP_JETS, _PILE_UP_SLOPE = 3, 7.0  # at most so many, falling by e in so many GeV


def resampled(events: Events, sample: Sample, rng: np.random.Generator) -> Events:
    """Draw the detector response and the b-tags again, as far as the sample allows."""
    if sample.response:
        events = smear(events, sample.response.smearing, rng)
    if sample.tags:
        events = events.with_jets(btag=rng.random(len(events.owner)) < sample.tags.of(events))
    return events


def _sometimes(
    share: float, other: Array | float, usual: Array | float, n: int, rng: np.random.Generator
) -> Array:
    return np.where(rng.random(n) < share, other, usual)


def varied(
    events: Events,
    sample: Sample,
    selection: Selection,
    topology: Topology,
    rng: np.random.Generator,
    *,
    ratios: bool,
) -> Events:
    """Give some events pile-up jets, another tagger, another energy scale or other jet cuts."""
    if not topology.jet_inputs:
        events = _with_pile_up(events, rng)
    if sample.tags:
        events = _with_other_tags(events, sample, topology, rng, ratios=ratios)
    n = len(events)
    scale = _sometimes(_OTHER_SCALE, np.exp(rng.normal(0.015, 0.04, n)), 1, n, rng)
    # How heavy jets are differs most between detectors, and with pile-up.
    heavier = _sometimes(_OTHER_SCALE, np.exp(rng.normal(0.05, 0.2, n)), 1, n, rng)
    pt = events.jets["pt"] * scale.astype(np.float32)[events.owner]
    mass = events.jets["mass"] * (scale * heavier).astype(np.float32)[events.owner]
    thresholds = rng.choice([20, 20, 22, 27, 30, 30, 35, 40, 45], n)
    cuts = {
        "pt_min": _sometimes(_OTHER_PT, thresholds, selection.pt_min, n, rng),
        "eta_max": _sometimes(
            _OTHER_ETA, rng.choice([2.1, 2.4, 2.8, 5, 5], n), min(selection.eta_max, 5), n, rng
        ),
    }
    passing = pt > cuts["pt_min"][events.owner]
    passing &= np.abs(events.jets["eta"]) < cuts["eta_max"][events.owner]
    return replace(
        events.with_jets(pt=pt, mass=mass).masking(passing), columns=events.columns | cuts
    )


def _with_pile_up(events: Events, rng: np.random.Generator) -> Events:
    """Soft, wide jets in random directions. Pile-up's effect on the other jets is not modelled."""
    counts = _sometimes(
        _PILE_UP, rng.integers(1, _PILE_UP_JETS + 1, len(events)), 0, len(events), rng
    )
    size = counts.sum()
    pt = JET_PT_MIN + rng.exponential(_PILE_UP_SLOPE, size)
    jets = {"pt": pt, "eta": rng.uniform(-4, 4, size), "phi": rng.uniform(-np.pi, np.pi, size)}
    return with_extra_jets(events, counts, jets | {"mass": pt * rng.uniform(0.1, 0.27, size)})


def _with_other_tags(
    events: Events, sample: Sample, topology: Topology, rng: np.random.Generator, *, ratios: bool
) -> Events:
    assert sample.tags is not None
    n, owner = len(events), events.owner
    other = invented_tag_rates(n, rng)[:, owner]
    rates = np.where((rng.random(n) < _OTHER_TAGS)[owner], other, sample.tags.by_flavor(events))
    chance = rates[flavor_class(events), np.arange(len(owner))]
    events = events.with_jets(btag=rng.random(len(owner)) < chance)
    has_ratios = rng.random(n) < _RATIOS * ratios
    found = invented_ratios(events, rates, topology, rng) if ratios else {}
    untagged = (rng.random(n) < _NO_TAGS)[owner]
    events = events.with_jets(
        btag=events.jets["btag"] & ~untagged, **{k: v * has_ratios[owner] for k, v in found.items()}
    )
    return replace(events, columns=events.columns | {"has_ratios": has_ratios})
