"""The classic baseline: the assignment whose masses are nearest to what they should be."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import vector
from torch import Tensor

from pairton_hep.inputs.events import KINEMATICS, Events
from pairton_hep.inputs.truth import slot_jets
from pairton_hep.model import kinematics
from pairton_hep.model.assignments import slot_table
from pairton_hep.model.combinations import parts
from pairton_hep.model.network import Answer, Network
from pairton_hep.model.search import search

_UNTAGGED_B = 100_000.0  # far above any sensible chi-squared, so tags come first
_FEWEST_TO_CALIBRATE = 200
_WIDTH = 0.13  # relative, for samples too small to measure it


@dataclass(frozen=True)
class ChiSquared:
    """A term for each resonance's mass less those of its hadronic daughters: m_W, and m_t - m_W.

    b-quarks must take tagged jets as far as there are any.
    """

    network: Network
    """Only for its topology and its tables."""
    peaks: dict[str, tuple[float, float]]
    """Centre and width of each term."""

    @classmethod
    def calibrated(cls, network: Network, events: Events) -> Self:
        """Take the peaks from the sample's own truth, as an analyst would."""
        topology, peaks = network.topology, {}
        slots = slot_jets(events, topology)
        slots = slots[np.all(slots >= 0, axis=1)]
        jets = vector.array({name: events.jets[name][slots].astype(float) for name in KINEMATICS})
        masses = [jets[:, list(node.slots)].sum(axis=1).mass for node in topology.nodes]
        for kind in topology.sizes:
            mass = topology.resonances[kind].mass
            centre = mass - sum(topology.resonances[c].mass for c in topology.daughters(kind))
            peaks[kind] = centre, _WIDTH * (mass if centre <= 0 else (centre * mass) ** 0.5)
            if (
                len(slots) >= _FEWEST_TO_CALIBRATE
                and not topology.nodes[topology.kinds[kind][0]].leptons
            ):
                values = [
                    masses[i]
                    - sum(m for m, n in zip(masses, topology.nodes, strict=True) if n.parent == i)
                    for i in topology.kinds[kind]
                ]
                low, centre, high = np.nanquantile(values, [0.25, 0.5, 0.75])
                peaks[kind] = float(centre), float(high - low) / 1.349
        return cls(network, peaks)

    def __call__(self, inputs: Tensor, large_jets: Tensor | None = None) -> Answer:
        """Like `Network.forward`. In place of each probability it gives exp(-chi2 / 2)."""
        topology = self.network.topology
        tables = self.network.tables_for(inputs)
        momenta = torch.stack(kinematics.cartesian(inputs[:4]))
        masses, scores = dict[str, Tensor](), dict[str, Tensor]()
        for kind in topology.sizes:
            masses[kind] = (
                kinematics.squares(tables.membership(kind) @ momenta)[0].clamp(min=0).sqrt()
            )
            value, score = masses[kind], torch.zeros_like(masses[kind])
            for (name, _), index in zip(parts(topology, kind), tables.daughters(kind), strict=True):
                if name in scores:
                    value, score = value - masses[name][index], score + scores[name][index]
                elif name == "b":
                    score = score - _UNTAGGED_B * (1 - inputs[4][index])
            centre, width = self.peaks[kind]
            scores[kind] = score - ((value - centre) / width) ** 2 / 2
        complete = topology.patterns[0]
        best = search(scores, tables).best(complete, 1)[:, 0]
        total = torch.stack(
            [scores[k].gather(0, c[None])[0] for k, c in zip(complete, best, strict=True)]
        ).sum(0)
        return Answer(
            slot_table(best, tables), total.exp()[:, None].expand(-1, len(topology.with_jets) + 1)
        )
