"""The network's answers in event order, and the candidates that follow from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import vector

from pairton_hep.inputs.events import KINEMATICS, Array, Events
from pairton_hep.inputs.selection import Group, Selected
from pairton_hep.options import Options
from pairton_hep.outputs import kinematic_fit, matching
from pairton_hep.outputs.candidates import ABSENT, ALTERNATIVES, Candidates, Collection, Kind
from pairton_hep.topology import Topology


@dataclass(frozen=True)
class Assignments:
    """Each array has a row for each event that the network saw. -1 stands for no jet."""

    topology: Topology
    events: Events
    selected: Selected
    jets: Array
    """[rows, slots]: the position of each slot's jet among the chunk's flat jets."""
    probabilities: Array
    """[rows, resonances with jets + 1]; the last is that all chosen resonances are right."""
    leptons: Array
    """[rows, leptons, `KINEMATICS`]"""
    large_jets: Array | None = None
    """[rows, resonances with jets]: the position of the large jet that stands for each."""
    runner_up_jets: Array | None = None
    """[rows, runners-up, slots]"""
    runner_up_probabilities: Array | None = None

    @classmethod
    def collect(
        cls,
        events: Events,
        selected: Selected,
        batches: Iterable[tuple[Group, dict[str, Array]]],
        topology: Topology,
        top_k: int = 0,
    ) -> Assignments:
        """Put batches, each with the fields of its `Answer`, back in event order."""
        row, total = np.cumsum(selected.usable) - 1, int(selected.usable.sum())
        slots, resonances, first = (
            len(topology.slots),
            len(topology.with_jets),
            len(topology.leptons),
        )
        arrays: dict[str, Array] = {
            "jets": np.empty((total, slots), np.int64),
            "probabilities": np.empty((total, resonances + 1), np.float32),
            "leptons": np.empty((total, first, len(KINEMATICS)), np.float32),
        }
        if events.large_jets is not None:
            arrays["large_jets"] = np.full((total, resonances), -1)
        if top_k:
            arrays["runner_up_jets"] = np.empty((total, top_k, slots), np.int64)
            arrays["runner_up_probabilities"] = np.empty((total, top_k), np.float32)
        for batch, answer in batches:
            rows = row[batch.events]
            arrays["leptons"][rows] = batch.inputs[: len(KINEMATICS), :first].T
            for name, values in answer.items():
                table = batch.large_jets if name == "large_jets" else batch.jets
                arrays[name][rows] = _looked_up(table, values) if name.endswith("jets") else values
        return cls(topology, events, selected, **arrays)._by_descending_pt()

    @cached_property
    def whole(self) -> Array:
        """[rows]: whether every slot has a small jet."""
        return np.all(self.jets >= 0, axis=1)

    def large_jet_of(self, position: int) -> Array:
        """[rows]: the large jet that stands for a resonance, or -1."""
        if self.large_jets is None or position not in self.topology.with_jets:
            return np.full(len(self.jets), -1)
        return self.large_jets[:, list(self.topology.with_jets).index(position)]

    def is_present(self, position: int) -> Array:
        """[rows]: whether a resonance was found, be it inside its parent's large jet."""
        root = self.topology.root_of(position)
        slots = list(self.topology.nodes[root].slots)
        if not slots or self.whole.all():
            return np.ones(len(self.jets), bool)
        return np.any(self.jets[:, slots] >= 0, axis=1) | (self.large_jet_of(root) >= 0)

    def kind_of(self, position: int) -> Array:
        """[rows]: the `Kind` of a resonance's candidate."""
        node, kind = self.topology.nodes[position], np.full(len(self.jets), Kind.RESOLVED, np.int32)
        for daughter, other in self.topology.with_jets.items():
            if other.parent == position:
                kind[self.large_jet_of(daughter) >= 0] = Kind.SEMI_MERGED
        kind[self.large_jet_of(position) >= 0] = Kind.MERGED
        if node.parent is not None:
            kind[self.large_jet_of(node.parent) >= 0] = Kind.INSIDE_PARENT
        return kind

    @cached_property
    def particles(self) -> Array:
        """[px, py, pz and E; leptons + slots; rows]; zero for an empty slot."""
        jets = _momenta(self.events, self.jets.T)
        return np.concatenate([cartesian(self.leptons.T), jets], 1) if self.leptons.size else jets

    def momentum(self, position: int) -> Array:
        """[px, py, pz and E; rows] of a resonance."""
        node, first = (
            self.topology.nodes[position],
            self.particles.shape[1] - len(self.topology.slots),
        )
        members = [*node.leptons[:first], *(first + slot for slot in node.slots)]
        total = self.particles[:, members].sum(1)
        if (large := self.events.large_jets) is not None:
            inner = [i for i, n in self.topology.with_jets.items() if position in (i, n.parent)]
            total += sum(_momenta(large, self.large_jet_of(i)) for i in inner)
        return total

    def _by_descending_pt(self) -> Assignments:
        """Put the harder of like resonances first, and absent ones last, also in partial events."""
        topology, result = self.topology, self
        if self.whole.all() and self.large_jets is None:  # the network has done it
            return self
        for kind in set(topology.final_state) & set(topology.sizes):
            roots = [i for i in topology.roots if topology.nodes[i].kind == kind]
            pt = [np.hypot(*self.momentum(i)[:2]) + self.is_present(i) for i in roots]
            order = np.argsort(-np.stack(pt, 1), axis=1, kind="stable")
            slots = np.array([topology.nodes[i].slots for i in roots])
            columns = list(topology.with_jets)
            nodes = np.array(
                [[c for c, i in enumerate(columns) if topology.root_of(i) == r] for r in roots]
            )
            result = replace(
                result,
                jets=_reordered(result.jets, slots, order),
                probabilities=_reordered(result.probabilities, nodes, order),
                large_jets=None
                if result.large_jets is None
                else _reordered(result.large_jets, nodes, order),
            )
        return result

    def per_event(self, values: Array, otherwise: float) -> Array:
        """From a value for each row to one for each event of the chunk."""
        column = np.full(len(self.events), otherwise, values.dtype)
        column[self.selected.usable] = values
        return column

    def _index(self, objects: Events, positions: Array) -> Array:
        """Positions among flat objects as positions in the user's own list for each event."""
        index = positions - objects.starts[self.selected.usable]
        return np.where(positions < 0, ABSENT, index).astype(np.int32)

    def resonance(self, position: int) -> dict[str, Array]:
        """The output fields of one resonance, [rows] each."""
        topology, node = self.topology, self.topology.nodes[position]
        found = polar(self.momentum(position))
        if node.slots:
            found["prob"] = self.probabilities[:, list(topology.with_jets).index(position)]
        for name, daughter in topology.index_fields(node.kind).items():
            found[name] = self._index(self.events, self.jets[:, node.products[daughter]])
        if self.events.large_jets is not None and node.slots:
            found["kind"] = self.kind_of(position)
            found["fatJetIdx"] = self._index(self.events.large_jets, self.large_jet_of(position))
            for name in KINEMATICS:
                found[name][found["kind"] == Kind.INSIDE_PARENT] = ABSENT
        return found

    def candidates(self, options: Options | None = None) -> Candidates:
        """The output, with the further columns that `options` ask for."""
        topology, options = self.topology, options or Options()
        resonances = [self.resonance(position) for position in range(len(topology.nodes))]
        columns = {
            "prob": self.per_event(self.probabilities[:, -1], 0),
            "status": self.selected.status,
        }
        if options.fit:
            fitted = kinematic_fit.fit(self, options.fit_stochastic, options.fit_constant)
            columns |= {name: self.per_event(values, np.nan) for name, values in fitted.items()}
        if options.truth:
            judged = matching.judge(self)
            columns["match"] = self.per_event(judged.event_match(), matching.UNMATCHED)
            for position in topology.with_jets:
                resonances[position]["match"] = judged.match(position)

        collections = {}
        for kind in dict.fromkeys(node.kind for node in topology.nodes):
            alike = topology.kinds[kind]
            present = np.stack([self.is_present(position) for position in alike], 1)
            collections[kind] = self._collection([resonances[i] for i in alike], present)
        if self.runner_up_jets is not None:
            collections[ALTERNATIVES] = self._alternatives()
        tagged = self.selected.passing & self.events.jets["btag"]
        jets, tagged_jets = int(np.count_nonzero(self.selected.passing)), int(tagged.sum())
        return Candidates(columns, collections, jets, tagged_jets)

    def _collection(self, members: list[dict[str, Array]], present: Array) -> Collection:
        kept: Any = slice(None) if present.all() else present.ravel()
        stacked = {
            name: np.stack([m[name] for m in members], 1).ravel()[kept] for name in members[0]
        }
        return Collection(self.per_event(present.sum(1), 0), stacked)

    def runners_up(self) -> list[Assignments]:
        """The next best assignments, in order. Where they run out, rows are not `whole`."""
        if self.runner_up_jets is None or self.runner_up_probabilities is None:
            return []
        events = replace(self.events, large_jets=None)
        return [
            Assignments(
                self.topology,
                events,
                self.selected,
                jets,
                np.tile(chances[:, None], self.probabilities.shape[1]),
                self.leptons,
            )
            for jets, chances in zip(
                self.runner_up_jets.swapaxes(0, 1), self.runner_up_probabilities.T, strict=True
            )
        ]

    def _alternatives(self) -> Collection:
        """Flat fields such as ``Top_0_mass``, for the first top of each runner-up."""
        members, others = [], self.runners_up()
        for other in others:
            found = {"prob": other.probabilities[:, -1]}
            for position, node in enumerate(self.topology.nodes):
                prefix = f"{node.kind}_{self.topology.kinds[node.kind].index(position)}_"
                found |= {
                    prefix + k: v for k, v in other.resonance(position).items() if k != "prob"
                }
            members.append(found)
        return self._collection(members, np.stack([other.whole for other in others], 1))


def _looked_up(table: Any, positions: Array) -> Array:
    """``table[event, position]`` for positions [events, ...]; -1 stays -1."""
    found = np.take_along_axis(table, positions.reshape(len(table), -1), 1)
    return np.where(positions < 0, -1, found.reshape(positions.shape))


def _reordered(values: Array, columns: Array, order: Array) -> Array:
    """Swap groups of columns, [groups, columns], in each row by its own `order`."""
    result = values.copy()
    result[:, columns] = np.take_along_axis(values[:, columns], order[..., None], 1)
    return result


def _momenta(objects: Events, positions: Array) -> Array:
    """[px, py, pz and E; ...] of the objects at these flat positions; zero at -1."""
    if not len(objects.owner):
        return np.zeros((4, *positions.shape))
    values = np.stack([objects.jets[name].take(positions) for name in KINEMATICS])
    np.maximum(values[3], 0, out=values[3])
    return cartesian(
        values if positions.min(initial=0) >= 0 else np.where(positions < 0, 0, values)
    )


def cartesian(kinematics: Array) -> Array:
    """px, py, pz and E on the first axis, from `KINEMATICS` on the first axis."""
    momenta = vector.array(dict(zip(KINEMATICS, kinematics.astype(np.float64), strict=True)))
    return np.stack([momenta.px, momenta.py, momenta.pz, momenta.E])


def polar(components: Array) -> dict[str, Array]:
    """`KINEMATICS` by name, from px, py, pz and E on the first axis."""
    momenta = vector.array(dict(zip(("px", "py", "pz", "E"), components, strict=True)))
    with np.errstate(all="ignore"):  # products that cancel exactly have no direction
        return {name: getattr(momenta, name).astype(np.float32) for name in KINEMATICS}
