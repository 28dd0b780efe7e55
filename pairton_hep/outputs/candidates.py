"""Candidates as flat columns, and as awkward arrays with vector behaviour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from pairton_hep.inputs.columns import positions
from pairton_hep.inputs.events import Array
from pairton_hep.outputs.vectors import WITH_CHARGE, vector_type
from pairton_hep.topology import Topology

ALTERNATIVES = "Alt"
"""The collection of runners-up."""
ABSENT = -999
"""In a ROOT file, for what is None in Python. An index of -1 would silently pick the last jet."""


class Kind:
    """What a candidate is made of, when large-radius jets are used.

    These are plain integers, because awkward does not compare arrays with members of an enum.
    """

    RESOLVED = 0
    """Small jets alone."""
    SEMI_MERGED = 1
    """A large jet for its daughter and a small jet: for a top, a merged W and a b-jet."""
    MERGED = 2
    """One large jet."""
    INSIDE_PARENT = 3
    """Nothing: it is part of its parent's large jet. In Python such a candidate is None."""


@dataclass(frozen=True)
class Collection:
    """The candidates of one kind of resonance, such as the tops."""

    counts: Array
    """[events]"""
    fields: dict[str, Array]
    """Flat over the events."""

    def jagged(self) -> ak.Array:
        return ak.unflatten(ak.zip(self.fields), self.counts)

    def take(self, events: Array) -> Collection:
        counts = self.counts[events]
        flat = np.repeat((np.cumsum(self.counts) - self.counts)[events], counts) + positions(counts)
        return Collection(counts, {name: values[flat] for name, values in self.fields.items()})


def _vectors(fields: dict[str, Array], name: str, behavior: Any) -> ak.Array:
    """Flat candidates. With large jets, what is `ABSENT` becomes None."""
    columns: dict[str, Any] = dict(fields)
    if name == WITH_CHARGE:  # unknown, so zero, as for coffea's jets
        columns["charge"] = np.zeros_like(fields["pt"])
    if "kind" in fields:
        columns |= {k: ak.mask(v, v != ABSENT) for k, v in fields.items() if "Idx" in k}
    records = ak.zip(columns, depth_limit=1, with_name=name, behavior=behavior)
    return ak.mask(records, fields["kind"] != Kind.INSIDE_PARENT) if "kind" in fields else records


def _runners_up(stored: Collection, name: str, behavior: Any) -> ak.Array:
    """From flat fields such as ``Top_0_mass`` to records that have ``top``, ``w`` and ``prob``."""
    grouped: dict[str, dict[str, list[Array]]] = {}
    for key, values in stored.fields.items():
        if key != "prob":
            kind, _, field = key.split("_")
            grouped.setdefault(kind, {}).setdefault(field, []).append(values)
    records: dict[str, Any] = {}
    for kind, fields in grouped.items():
        flat = _vectors({k: np.stack(v, 1).ravel() for k, v in fields.items()}, name, behavior)
        records[Topology.field(kind)] = ak.unflatten(
            flat, np.full(len(fields["pt"][0]), len(fields["pt"]))
        )
    records["prob"] = stored.fields["prob"]
    return ak.zip(records, depth_limit=1, behavior=behavior)


@dataclass(frozen=True)
class Candidates:
    """The result for a chunk of events."""

    columns: dict[str, Array]
    """One value for each event: ``prob``, ``status``, and any that options add."""
    collections: dict[str, Collection]
    selected_jets: int = 0
    tagged_jets: int = 0

    def __len__(self) -> int:
        return len(self.columns["status"])

    @property
    def found(self) -> Array:
        """Whether each event has candidates."""
        return np.logical_or.reduce([found.counts > 0 for found in self.collections.values()])

    def to_awkward(self, behavior: Any = None) -> ak.Array:
        """One record for each event. Given the `behavior` of NanoEvents, they add to its jets."""
        name, behavior = vector_type(behavior)
        fields = {}
        for kind, found in self.collections.items():
            if kind == ALTERNATIVES:
                field, flat = "alternatives", _runners_up(found, name, behavior)
            else:
                field, flat = Topology.field(kind), _vectors(found.fields, name, behavior)
            fields[field] = ak.unflatten(flat, found.counts)
        return ak.zip(fields | self.columns, depth_limit=1, behavior=behavior)

    def take(self, events: Array) -> Candidates:
        """Those of the events at these positions."""
        return Candidates(
            {name: values[events] for name, values in self.columns.items()},
            {kind: found.take(events) for kind, found in self.collections.items()},
        )

    @staticmethod
    def concatenate(parts: Sequence[Candidates]) -> Candidates:
        def join(tables: list[dict[str, Array]]) -> dict[str, Array]:
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        collections = {}
        for kind in parts[0].collections:
            alike = [part.collections[kind] for part in parts]
            counts = np.concatenate([found.counts for found in alike])
            collections[kind] = Collection(counts, join([found.fields for found in alike]))
        return Candidates(
            join([part.columns for part in parts]),
            collections,
            sum(part.selected_jets for part in parts),
            sum(part.tagged_jets for part in parts),
        )
