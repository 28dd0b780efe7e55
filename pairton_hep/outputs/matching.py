"""Compare the chosen candidates of a simulation with its truth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pairton_hep.inputs.events import Array
from pairton_hep.inputs.truth import is_right, slot_jets
from pairton_hep.topology import Topology

if TYPE_CHECKING:
    from pairton_hep.outputs.assignments import Assignments

RIGHT, WRONG, UNMATCHED = 1, 0, -1


@dataclass(frozen=True)
class Judged:
    """Each array is [rows], for each resonance with jets by its position in `Topology.nodes`."""

    topology: Topology
    present: dict[int, Array]
    """Whether a candidate was given."""
    right: dict[int, Array]
    matched: dict[int, Array]
    """Whether the true resonance can be made of selected jets."""

    def count(self, values: dict[int, Array], kind: str) -> Array:
        return np.sum([values[position] for position in self.topology.kinds[kind]], axis=0)

    def match(self, position: int) -> Array:
        """What is not right is wrong if a right candidate was there to find, else unmatched."""
        kind = self.topology.nodes[position].kind
        missed = self.count(self.matched, kind) > self.count(self.right, kind)
        return np.select([self.right[position], missed], [RIGHT, WRONG], UNMATCHED).astype(np.int32)

    def event_match(self) -> Array:
        """Right if all given resonances are; wrong if as many true ones were there to find."""
        roots = self.topology.roots
        given, right, matched = (
            np.sum([values[i] for i in roots], axis=0)
            for values in (self.present, self.right, self.matched)
        )
        choices = [given == 0, right == given, matched >= given]
        return np.select(choices, [UNMATCHED, RIGHT, WRONG], UNMATCHED).astype(np.int32)


def judge(assignments: Assignments) -> Judged:
    topology, events, usable = assignments.topology, assignments.events, assignments.selected.usable
    labels = np.append(events.jets["label"], 0)[assignments.jets]
    available = events.with_jets(label=events.jets["label"] * assignments.selected.passing)
    true_jets = slot_jets(available, topology)[usable] >= 0
    right = dict(zip(topology.with_jets, is_right(labels, topology).T, strict=True))
    matched = {i: np.all(true_jets[:, n.slots], axis=1) for i, n in topology.with_jets.items()}
    if events.large_jets is not None:
        _add_large_jets(assignments, labels, true_jets, right, matched)
    present = {position: assignments.is_present(position) for position in topology.with_jets}
    return Judged(topology, present, right, matched)


def _add_large_jets(
    assignments: Assignments,
    labels: Array,
    true_jets: Array,
    right: dict[int, Array],
    matched: dict[int, Array],
) -> None:
    """A large jet is a resonance if it holds all its quarks, and not those of its parent too."""
    topology, large = assignments.topology, assignments.events.large_jets
    assert large is not None
    holds = np.append(large.jets["label"], 0) - 1
    seen = np.zeros(len(holds), bool)
    for group in assignments.selected.groups:
        if group.large_jets is not None:
            seen[group.large_jets] = True
    hidden: dict[int, Array] = {}
    for true, node in topology.with_jets.items():
        merged = (large.count((holds == true)[:-1] & seen[:-1]) > 0)[assignments.selected.usable]
        matched[true] = matched[true] | merged
        for daughter in (i for i, other in topology.with_jets.items() if other.parent == true):
            hidden[daughter] = merged
        if node.parent is not None:
            own = list(set(topology.nodes[node.parent].slots) - set(node.slots))
            matched[node.parent] = matched[node.parent] | (merged & true_jets[:, own].all(1))
        for chosen in topology.kinds[node.kind]:
            is_it = holds[assignments.large_jet_of(chosen)] == true
            right[chosen] = right[chosen] | is_it
            if node.parent is not None and (parent := topology.nodes[chosen].parent) is not None:
                taken = list(set(topology.nodes[parent].slots) - set(topology.nodes[chosen].slots))
                if len(taken) == len(own):
                    right[parent] = right[parent] | (is_it & (labels[:, taken] - 1 == own).all(1))
    # A W inside a merged top is not there to be found, unless it was found all the same.
    for true, inside in hidden.items():
        resolved = np.isin(labels, np.add(topology.nodes[true].slots, 1))
        used = np.any(
            [
                right[i] & resolved[:, topology.nodes[i].slots].all(1)
                for i in topology.kinds[topology.nodes[true].kind]
            ],
            axis=0,
        )
        matched[true] = matched[true] & (~inside | used)
