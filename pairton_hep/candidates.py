"""From jet indices to candidates: flat columns first, then awkward arrays with vector behaviour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import awkward as ak
import numpy as np
import vector

from pairton_hep.events import KINEMATICS, Array, Events
from pairton_hep.selection import Group
from pairton_hep.topology import Topology

_WITH_CHARGE = "PtEtaPhiMCandidate"
_COFFEA_VECTORS = ("PtEtaPhiMLorentzVector", _WITH_CHARGE, "LorentzVector")


class _VectorBehavior(dict[Any, Any]):
    """vector's behaviours hold lambdas, which coffea's executors cannot pickle. This copy can."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _vector_behavior, ()


@cache
def _vector_behavior() -> _VectorBehavior:
    return _VectorBehavior(vector.backends.awkward.behavior)


@dataclass(frozen=True)
class Candidates:
    status: Array
    """[events]"""
    prob: Array
    """[events]"""
    found: Array
    """[events]: whether the event has candidates."""
    collections: dict[str, dict[str, Array]]
    """For each kind, its fields as [found events, resonances]."""

    def __len__(self) -> int:
        return len(self.status)

    def jagged(self, kind: str, name: str | None = None, behavior: Any = None) -> ak.Array:
        fields = {field: values.ravel() for field, values in self.collections[kind].items()}
        if name == _WITH_CHARGE:  # unknown, so zero, as for coffea's jets
            fields["charge"] = np.zeros_like(fields["pt"])
        records = ak.zip(fields, with_name=name, behavior=behavior)
        return ak.unflatten(records, self.found * self.collections[kind]["pt"].shape[1])

    def to_awkward(self, behavior: Any = None) -> ak.Array:
        """One record for each event.

        coffea's vectors add only to certain others, which differ between its schemas. Given the
        `behavior` of NanoEvents, the candidates become the kind that adds to their jets.
        """
        names = (name for name in _COFFEA_VECTORS if (np.add, name, "Jet") in (behavior or ()))
        if not (name := next(names, None)):
            name, behavior = "Momentum4D", _vector_behavior()
        fields = {Topology.field(k): self.jagged(k, name, behavior) for k in self.collections}
        fields |= {"prob": self.prob, "status": self.status}
        return ak.zip(fields, depth_limit=1, behavior=behavior)

    @staticmethod
    def concatenate(parts: Sequence[Candidates]) -> Candidates:
        status, prob, found = (
            np.concatenate([getattr(p, name) for p in parts])
            for name in ("status", "prob", "found")
        )
        collections = {
            kind: {
                name: np.concatenate([p.collections[kind][name] for p in parts]) for name in fields
            }
            for kind, fields in parts[0].collections.items()
        }
        return Candidates(status, prob, found, collections)


def build(
    events: Events, status: Array, results: Sequence[tuple[Group, Array, Array]], topology: Topology
) -> Candidates:
    """Put the network's batches back in event order, and add up the four-momenta."""
    found = np.zeros(len(events), bool)
    for batch, _, _ in results:
        found[batch.events] = True
    row, total, first = np.cumsum(found) - 1, found.sum(), len(topology.leptons)
    assigned = [i for i, node in enumerate(topology.nodes) if node.slots]
    index = np.empty((total, len(topology.slots)), np.int32)
    probabilities = np.empty((total, len(assigned) + 1), np.float32)
    particles = np.empty((len(KINEMATICS), first + len(topology.slots), total))
    for batch, jets, probs in results:
        rows = row[batch.events]
        index[rows] = np.take_along_axis(batch.jets, jets, 1) - events.starts[batch.events, None]
        probabilities[rows] = probs
        particles[:, :first, rows] = batch.inputs[:4, :first]
        particles[:, first:, rows] = batch.inputs[:4, jets.T + first, np.arange(len(batch))]

    polar = vector.array(dict(zip(KINEMATICS, particles, strict=True)))
    cartesian = {name: getattr(polar, name) for name in ("px", "py", "pz", "E")}
    nodes = []
    for position, node in enumerate(topology.nodes):
        members = [*node.leptons, *(first + slot for slot in node.slots)]
        momentum = vector.array(
            {name: values[members].sum(0) for name, values in cartesian.items()}
        )
        with np.errstate(all="ignore"):  # products that cancel exactly have no direction
            fields = {name: getattr(momentum, name).astype(np.float32) for name in KINEMATICS}
        if node.slots:
            fields["prob"] = probabilities[:, assigned.index(position)]
        fields |= {
            name: index[:, node.products[i]] for name, i in topology.index_fields(node.kind).items()
        }
        nodes.append(fields)

    collections = {
        kind: {
            name: np.stack([nodes[i][name] for i in topology.kinds[kind]], 1)
            for name in nodes[position]
        }
        for position, kind in enumerate(node.kind for node in topology.nodes)
        if position == topology.kinds[kind][0]
    }
    prob = np.zeros(len(events), np.float32)
    prob[found] = probabilities[:, -1]
    return Candidates(status, prob, found, collections)


def no_candidates(topology: Topology) -> Candidates:
    """The result for no events, which still has every field and its type."""
    nothing = np.zeros(0, np.int32)
    return build(Events(nothing, {}), nothing, [], topology)
