"""A chunk of events as flat NumPy columns: the form in which the package passes them around."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
KINEMATICS = ("pt", "eta", "phi", "mass")


@dataclass(frozen=True)
class Events:
    counts: Array
    """The number of jets in each event."""
    jets: dict[str, Array]
    """One value per jet: `KINEMATICS` in GeV and ``btag``; optionally ``mask``, a model's own
    inputs, and the truth as ``label`` (slot + 1, or 0) and ``flavor``."""
    columns: dict[str, Array] = field(default_factory=dict)
    """One value per event: ``n_leptons``, ``lepton_pt`` and so on, ``met_pt``, ``met_phi``,
    and a model's own inputs."""

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def owner(self) -> Array:
        """The event of each jet."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def starts(self) -> Array:
        """The first jet of each event."""
        return np.cumsum(self.counts) - self.counts

    def count(self, mask: Array) -> Array:
        """How many of each event's jets pass a mask."""
        return np.bincount(self.owner[mask], minlength=len(self))

    def jagged(self, name: str) -> ak.Array:
        return ak.unflatten(self.jets[name], self.counts)

    def with_jets(self, **columns: Array) -> Events:
        return replace(self, jets=self.jets | columns)

    def keep_jets(self, mask: Array) -> Events:
        return Events(self.count(mask), {k: v[mask] for k, v in self.jets.items()}, self.columns)

    def keep(self, mask: Array) -> Events:
        jets = np.repeat(mask, self.counts)
        return Events(
            self.counts[mask],
            {name: values[jets] for name, values in self.jets.items()},
            {name: values[mask] for name, values in self.columns.items()},
        )

    def split(self, size: int) -> Iterator[Events]:
        """Chunks of at most `size` events; always at least one."""
        edges = np.append(self.starts, self.counts.sum())
        for start in range(0, max(len(self), 1), size):
            stop = min(start + size, len(self))
            yield Events(
                self.counts[start:stop],
                {name: values[edges[start] : edges[stop]] for name, values in self.jets.items()},
                {name: values[start:stop] for name, values in self.columns.items()},
            )

    @staticmethod
    def concatenate(parts: Sequence[Events]) -> Events:
        """Join chunks, keeping the columns that all of them have."""

        def join(tables: list[dict[str, Array]]) -> dict[str, Array]:
            shared = [name for name in tables[0] if all(name in table for table in tables)]
            return {name: np.concatenate([table[name] for table in tables]) for name in shared}

        return Events(
            np.concatenate([part.counts for part in parts]),
            join([part.jets for part in parts]),
            join([part.columns for part in parts]),
        )


def gathered(chunks: Iterable[Events], size: int) -> Iterator[Events]:
    """Join small chunks until they have at least `size` events."""
    held: list[Events] = []
    for chunk in chunks:
        held.append(chunk)
        if sum(map(len, held)) >= size:
            yield Events.concatenate(held)
            held = []
    if held:
        yield Events.concatenate(held)


def own_input(name: str) -> str:
    """The key of one of a model's own inputs, which must not collide with the fixed keys."""
    return f"input:{name}"
