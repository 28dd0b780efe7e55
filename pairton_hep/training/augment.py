"""A fresh look at the same events in every pass."""

from __future__ import annotations

import numpy as np

from pairton_hep.events import Array, Events
from pairton_hep.selection import Selection
from pairton_hep.simulation.response import JET_PT_MIN, smear
from pairton_hep.simulation.tagging import flavor_class
from pairton_hep.training.samples import Sample

WIDEST = Selection(pt_min=JET_PT_MIN, eta_max=5.0)
"""The selection to use after `redraw` with `vary`, which puts each event's cuts in its mask."""

# The share of events that get each variation. The rest stay as simulated, because that is what
# most users run, and a model cannot be calibrated for every setting at once.
_OTHER_TAGS, _NO_TAGS, _OTHER_SCALE, _OTHER_PT, _OTHER_ETA = 0.2, 0.01, 0.25, 0.15, 0.15


def redraw(
    events: Events, sample: Sample, selection: Selection, vary: bool, rng: np.random.Generator
) -> Events:
    """Draw the detector response and the b-tags again.

    With `vary`, some events also get another working point, energy scale or jet selection.
    """
    if sample.response:
        events = smear(events, sample.response.smearing, rng)
    n, owner = len(events), events.owner

    def sometimes(share: float, other: Array | float, usual: Array | float) -> Array:
        return np.where(rng.random(n) < share, other, usual)[owner]

    if sample.tags:
        chance = sample.tags.of(events)
        if vary:
            # From tight to loose, for taggers from Run 1's to today's.
            b = rng.uniform(0.5, 0.9, n)
            light = 10 ** (-3.2 + 4.5 * (b - 0.5) + rng.normal(0, 0.35, n))
            rates = np.stack([light, (b - 0.42) ** 2 * 2 + 0.02, b])[flavor_class(events), owner]
            chance = np.where(sometimes(_OTHER_TAGS, True, False), rates, chance) * sometimes(
                _NO_TAGS, 0, 1
            )
        events = events.with_jets(btag=rng.random(len(owner)) < chance)
    if vary:
        scale = sometimes(_OTHER_SCALE, np.exp(rng.normal(0.015, 0.04, n)), 1).astype(np.float32)
        # How heavy jets are differs most between detectors, and with pile-up.
        heavier = sometimes(_OTHER_SCALE, np.exp(rng.normal(0.05, 0.2, n)), 1).astype(np.float32)
        pt = events.jets["pt"] * scale
        mask = pt > sometimes(_OTHER_PT, rng.choice([20, 20, 27, 30, 30, 40], n), selection.pt_min)
        mask &= np.abs(events.jets["eta"]) < sometimes(
            _OTHER_ETA, rng.choice([2.4, 5, 5], n), selection.eta_max
        )
        events = events.with_jets(pt=pt, mass=events.jets["mass"] * scale * heavier, mask=mask)
    return events
