"""Jet energy variations for `PairtonProcessor`.

A variation is any function of (events, jets). ``jets`` has ``pt``, ``eta``, ``phi`` and ``mass`` in
GeV, and all other fields of the collection. It returns one of these:

- a factor for each jet's pT and mass: one number, or one for each jet;
- a collection of varied jets, such as ``jets.JES_jes.up`` from coffea's jet factory;
- a dictionary with either of those as ``"jets"``, and collections as ``"met"`` or ``"leptons"``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
from scipy.special import ndtri

from pairton_hep.inputs.awkward_arrays import concrete

Variation = Callable[[ak.Array, ak.Array], Any]


@dataclass(frozen=True)
class JetScale:
    """Multiply every jet by one factor, such as 1.03."""

    factor: float

    def __call__(self, events: ak.Array, jets: ak.Array) -> float:
        return self.factor


@dataclass(frozen=True)
class JetResolution:
    """Smear every jet by a further relative `width`, such as 0.05.

    Each jet's random number comes from its direction, so chunks and executors do not change it.
    """

    width: float
    seed: int = 0

    def __call__(self, events: ak.Array, jets: ak.Array) -> ak.Array:
        eta, phi = concrete(jets["eta"]), concrete(jets["phi"])
        high, low = (
            ak.to_numpy(ak.flatten(x)).astype(np.float32).view(np.uint32) for x in (eta, phi)
        )
        bits = high.astype(np.uint64) << 32 | low
        bits += np.uint64((self.seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            bits = (bits ^ bits >> shift) * np.uint64(multiplier)
        uniform = ((bits >> 12) + 0.5) / 2**52
        return ak.unflatten(np.maximum(1 + self.width * ndtri(uniform), 0), ak.num(eta))
