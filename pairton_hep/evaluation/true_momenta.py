"""Which generated resonances have a candidate with about their momentum and mass.

This asks nothing of the jets, so it compares resolved and boosted candidates on equal terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pairton_hep.inputs.events import Array, delta_r
from pairton_hep.outputs.assignments import Assignments, cartesian, polar

ETA_MAX, NEAR, PT_TOLERANCE = 2.0, 0.15, 0.25
MASS_WINDOW = (130 / 172.5, 220 / 172.5)
"""Relative to the resonance's mass; for a top, 130 to 220 GeV."""


@dataclass(frozen=True)
class TrueResonances:
    """Those of one kind within `ETA_MAX`."""

    pt: Array
    found: Array


def found_by_momentum(assignments: Assignments) -> dict[str, TrueResonances]:
    """For each kind of the final state that decays to jets alone."""
    topology, quarks, result = assignments.topology, assignments.events.quarks, {}
    for kind in dict.fromkeys(topology.patterns[0]) if quarks is not None else ():
        roots = [i for i in topology.roots if topology.nodes[i].kind == kind]
        if quarks is None or topology.nodes[roots[0]].leptons:
            continue
        momenta = cartesian(quarks.T)
        true = polar(np.stack([momenta[:, topology.nodes[i].slots].sum(1) for i in roots], 1))
        found = np.zeros(true["pt"].shape, bool)
        low, high = np.multiply(MASS_WINDOW, topology.resonances[kind].mass)
        for position in roots:
            ours = polar(assignments.momentum(position))
            ours = {
                k: np.broadcast_to(assignments.per_event(v, np.nan), found.shape)
                for k, v in ours.items()
            }
            close = delta_r(true["eta"], true["phi"], ours["eta"], ours["phi"]) < NEAR
            close &= abs(ours["pt"] - true["pt"]) < PT_TOLERANCE * true["pt"]
            found |= close & (ours["mass"] > low) & (ours["mass"] < high)
        central = abs(true["eta"]) < ETA_MAX
        result[kind] = TrueResonances(true["pt"][central], found[central])
    return result
