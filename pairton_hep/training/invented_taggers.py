"""Likelihood ratios of made-up taggers, so that a model learns to use those of any real one.

Each event gets its own tagger: a b score, or else the yes/no tag, and often a quark-gluon score.
The scores are Gaussian, with a separation drawn at random, so their true ratios are known.
"""

from __future__ import annotations

import numpy as np

from pairton_hep.inputs.events import RATIOS, Array, Events
from pairton_hep.inputs.likelihood_ratios import LARGEST_RATIO
from pairton_hep.inputs.truth import ORIGINS, jet_origins
from pairton_hep.simulation.tagging import flavor_class
from pairton_hep.topology import Topology

_WITH_B_SCORE, _WITH_GLUON_SCORE = 0.6, 0.6


def invented_tag_rates(events: int, rng: np.random.Generator) -> Array:
    """[light, c and b; events]: from tight to loose, for taggers from Run 1's to today's."""
    b = rng.uniform(0.5, 0.9, events)
    light = 10 ** (-3.2 + 4.5 * (b - 0.5) + rng.normal(0, 0.35, events))
    return np.stack([np.minimum(light, b), (b - 0.42) ** 2 * 2 + 0.02, b])


def invented_ratios(
    events: Events, tag_rates: Array, topology: Topology, rng: np.random.Generator
) -> dict[str, Array]:
    """`tag_rates` is [light, c and b; jets]: the chances with which the tags were drawn."""
    n, owner = len(events), events.owner
    flavor, origin, jets = (
        flavor_class(events),
        jet_origins(events, topology),
        np.arange(len(owner)),
    )

    def gaussian(means: Array, true: Array) -> Array:
        """The likelihood of one drawn score under each hypothesis, whose means are [3, events]."""
        centres = means.astype(np.float32)[:, owner]
        score = centres[true, jets] + rng.standard_normal(len(owner), np.float32)
        return np.exp(-0.5 * (score - centres) ** 2)

    separation = rng.uniform(1.8, 4.3, n)
    of_score = gaussian(
        np.stack([0 * separation, separation * rng.uniform(0.25, 0.55, n), separation]), flavor
    )
    of_tag = np.where(events.jets["btag"], tag_rates, 1 - tag_rates)
    by_flavor = np.where((rng.random(n) < _WITH_B_SCORE)[owner], of_score, of_tag)

    flavors = np.bincount(3 * origin + flavor, minlength=3 * len(ORIGINS)).reshape(-1, 3) + 1.0
    by_origin = flavors / flavors.sum(1, keepdims=True) @ by_flavor + 1e-12
    gluon = rng.uniform(0, 1.1, n) * (rng.random(n) < _WITH_GLUON_SCORE)
    by_origin *= gaussian(np.stack([0 * gluon, gluon * rng.uniform(0, 0.7, n), gluon]), origin)
    ratios = np.log(by_origin[1:] / by_origin[0]).clip(-LARGEST_RATIO, LARGEST_RATIO)
    return dict(zip(RATIOS, ratios.astype(np.float32), strict=True))
