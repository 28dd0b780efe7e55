"""b-tag rates by flavour: measured on a sample, then used to draw its tags again."""

from __future__ import annotations

from typing import Self

import numpy as np

from pairton_hep.common.settings import Settings
from pairton_hep.inputs.events import Array, Events

_PT_EDGES = (30, 40, 55, 75, 110, 170, 300)
_SHAPE = (3, 2, len(_PT_EDGES) + 1)  # light, c or b; central or forward; pT


def flavor_class(events: Events) -> Array:
    """0 for light jets and gluons, 1 for c, 2 for b."""
    flavor = events.jets["flavor"]
    return (flavor == 4) + 2 * (flavor == 5)


def _bins(events: Events) -> Array:
    forward = np.abs(events.jets["eta"]) > 2.5
    pt = np.searchsorted(_PT_EDGES, events.jets["pt"])
    return np.ravel_multi_index((flavor_class(events), forward, pt), _SHAPE)


class TagRates(Settings):
    rates: tuple[float, ...]

    @classmethod
    def measure(cls, events: Events) -> Self:
        bins, size = _bins(events), int(np.prod(_SHAPE))
        tagged = np.bincount(bins, events.jets["btag"], size).reshape(_SHAPE)
        total = np.bincount(bins, minlength=size).reshape(_SHAPE)
        # Ten jets' worth of the mean over pT steadies the bins that have few of their own.
        mean = tagged.sum(-1, keepdims=True) / np.maximum(total.sum(-1, keepdims=True), 1)
        return cls(rates=tuple(np.round((tagged + 10 * mean) / (total + 10), 5).ravel().tolist()))

    def of(self, events: Events) -> Array:
        """Each jet's chance of a tag."""
        return np.array(self.rates)[_bins(events)]

    def by_flavor(self, events: Events) -> Array:
        """[light, c and b; jets]: each jet's chance of a tag, if it had that flavour."""
        rates = np.array(self.rates).reshape(_SHAPE[0], -1)
        return rates[:, _bins(events) % rates.shape[1]]
