"""Jet energy variations for `PairtonProcessor`.

A variation is any function of (events, jets) that returns a factor for each jet's pT and mass: one
number, or one for each jet. ``jets`` has ``pt``, ``eta``, ``phi`` and ``mass``, in GeV.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pairton_hep.events import Events

Variation = Callable[[ak.Array, ak.Array], ak.Array | float]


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
        eta, phi = (
            ak.to_numpy(ak.flatten(jets[n])).view(np.uint32).astype(np.uint64)
            for n in ("eta", "phi")
        )
        bits = (eta << 32 | phi) + np.uint64((self.seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            bits = (bits ^ bits >> shift) * np.uint64(multiplier)
        uniform = ((bits >> 12) + 0.5) / 2**52
        return ak.unflatten(np.maximum(1 + self.width * ndtri(uniform), 0), ak.num(jets))


def scaled(events: Events, factor: ArrayLike) -> Events:
    """Scale the jets. The missing momentum takes up the change."""
    pt, mass = ((events.jets[name] * factor).astype(np.float32) for name in ("pt", "mass"))
    if "met_pt" in events.columns:
        met = events.columns["met_pt"] * np.exp(1j * events.columns["met_phi"])
        change = (pt - events.jets["pt"]) * np.exp(1j * events.jets["phi"])
        np.subtract.at(met, events.owner, np.where(np.isfinite(change), change, 0))
        events = replace(
            events, columns=events.columns | {"met_pt": np.abs(met), "met_phi": np.angle(met)}
        )
    return events.with_jets(pt=pt, mass=mass)
