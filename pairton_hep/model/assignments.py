"""Convert between the forms of an assignment: candidates of resonances, and jets in slots.

A complete assignment is a tensor [roots, ..., batch], with one candidate per `Topology.roots`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pairton_hep.inputs.events import Array
from pairton_hep.model import kinematics
from pairton_hep.model.combinations import Tables, parts
from pairton_hep.model.layers import per_event, take
from pairton_hep.topology import Topology


def of_kind(assignment: Tensor, kind: str, tables: Tables) -> Tensor:
    """The rows of an assignment that hold one kind, such as the two tops of ttH."""
    pattern = tables.topology.patterns[0]
    return assignment[pattern.index(kind) :][: pattern.count(kind)]


def same_assignment(first: Tensor, second: Tensor, tables: Tables) -> Tensor:
    """[..., batch]: whether two assignments agree, with like resonances in any order."""
    found = [
        (of_kind(first, kind, tables) == candidate).any(0)
        for kind, candidate in zip(tables.topology.patterns[0], second, strict=True)
    ]
    return torch.stack(found).all(0)


def by_descending_pt(assignment: Tensor, momenta: Tensor, tables: Tables) -> Tensor:
    """Put the harder of like resonances first, given the tokens' momenta [4, tokens, batch]."""
    ordered = []
    for kind in dict.fromkeys(tables.topology.patterns[0]):
        alike = of_kind(assignment, kind, tables)
        if len(alike) > 1:
            members = per_event(tables.members(kind).T[:, alike])
            _, pt2 = kinematics.squares(take(momenta, members).sum(1))
            alike = alike.gather(0, pt2.topk(len(alike), dim=0).indices)
        ordered.append(alike)
    return torch.cat(ordered)


def descend(
    assignment: Tensor, tables: Tables, roots: tuple[int, ...] | None = None
) -> dict[int, Tensor]:
    """The candidate of every resonance that has jets, by its position in `Topology.nodes`.

    `assignment` has the candidates of `roots`, by default the whole final state.
    """
    topology = tables.topology
    chosen = dict(zip(roots or topology.roots, assignment, strict=True))
    for position, node in topology.with_jets.items():
        if position not in chosen:
            continue
        daughters = (i for i, other in topology.with_jets.items() if other.parent == position)
        names = (name for name, _ in parts(topology, node.kind))
        for name, index in zip(names, tables.daughters(node.kind), strict=True):
            if name in topology.sizes:
                chosen[next(daughters)] = index[chosen[position]]
    return dict(sorted(chosen.items()))


def slot_table(assignment: Tensor, tables: Tables) -> Tensor:
    """[batch, slots]: the jet in each slot of a complete assignment."""
    topology, columns = tables.topology, []
    for position in sorted(topology.roots):
        node, candidate = topology.nodes[position], assignment[topology.roots.index(position)]
        columns.append(tables.members(node.kind)[candidate, : len(node.slots)])
    return torch.cat(columns, 1) - tables.first_jet


@dataclass(frozen=True)
class Truth:
    """The true assignment of each event, which may lack jets."""

    candidates: dict[int, Tensor]
    """For each resonance with jets, its candidate [batch]; arbitrary where it is unmatched."""
    outermost: dict[int, Tensor]
    """For each resonance with jets, whether it is matched while its parent is not."""
    pattern: Tensor
    """[batch]: the position in `Topology.patterns`. Zero is fully matched."""

    @classmethod
    def of(cls, slots: Array, tables: Tables) -> Truth:
        """`slots` is [slots, batch]: the true jet of each slot, or -1."""
        topology = tables.topology
        matched: dict[int | None, Array] = {None: np.zeros(slots.shape[1], bool)}
        candidates, outermost = {}, {}
        for position, node in topology.with_jets.items():  # parents come before their daughters
            jets = slots[list(node.slots)].T
            matched[position] = np.all(jets >= 0, axis=1)
            outermost[position] = matched[position] & ~matched[node.parent]
            if node.kind in tables.kinds:
                jets = np.where(matched[position][:, None], jets, np.arange(len(node.slots)))
                candidates[position] = tables.find(node.kind, jets)

        return cls(
            {position: upload(array, tables.device) for position, array in candidates.items()},
            {position: upload(array, tables.device) for position, array in outermost.items()},
            upload(pattern_of(outermost, topology), tables.device),
        )

    def assignment(self, tables: Tables) -> Tensor:
        """[roots, batch]; it means something only in fully matched events."""
        return torch.stack([self.candidates[i] for i in tables.topology.roots])


def pattern_of(outermost: dict[int, Array], topology: Topology) -> Array:
    """[batch]: the position in `Topology.patterns`, given which resonances are outermost."""
    kinds = topology.sizes
    found = np.array([sum(outermost[i].astype(int) for i in topology.kinds[k]) for k in kinds])
    possible = np.array([[pattern.count(k) for k in kinds] for pattern in topology.patterns])
    return np.all(possible[:, :, None] == found, axis=1).argmax(0)


def upload(array: Array, device: torch.device) -> Tensor:
    """An array as a tensor on the device. The copy to a GPU does not wait for its queued work."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
