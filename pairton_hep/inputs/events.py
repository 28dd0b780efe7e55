"""A chunk of events as flat NumPy columns: the form in which the package passes them around."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import awkward as ak
import numpy as np
import vector
from numpy.typing import NDArray

Array = NDArray[Any]
KINEMATICS = ("pt", "eta", "phi", "mass")
SUBSTRUCTURE = ("groomed_mass", "tau21", "tau32")
"""Of large-radius jets; -1 where a file lacks one."""
RATIOS = ("b_ratio", "spare_ratio")
"""Log likelihood ratios from a calibrated tagger: b-jet, and spare jet, against W quark."""


@dataclass(frozen=True)
class Events:
    """Events with their jets. Leptons and large-radius jets are held in the same form."""

    counts: Array
    """The number of jets in each event."""
    jets: dict[str, Array]
    """One value per jet: `KINEMATICS` in GeV and ``btag``; optionally ``mask``, `RATIOS`, a
    model's own inputs, and the truth as ``label`` (slot + 1, or 0) and ``flavor``."""
    columns: dict[str, Array] = field(default_factory=dict)
    """One value per event: ``n_leptons``, ``lepton_pt`` and so on, ``met_pt``, ``met_phi``,
    and a model's own inputs."""
    large_jets: Events | None = None
    """If asked for: with `KINEMATICS`, `SUBSTRUCTURE`, and optionally ``mask`` and ``label``."""
    quarks: Array | None = None
    """[events, slots, `KINEMATICS`]: the true quarks, if they were read."""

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

    def masking(self, passing: Array) -> Events:
        """The same, with the jets that are not `passing` left out of the selection as well."""
        return self.with_jets(mask=passing & self.jets["mask"] if "mask" in self.jets else passing)

    def unlabelled(self) -> Events:
        """With a label of 0 for every jet, large or small."""
        large = None if self.large_jets is None else self.large_jets.unlabelled()
        return replace(self.with_jets(label=np.zeros(len(self.owner), np.int8)), large_jets=large)

    def keep_jets(self, mask: Array) -> Events:
        return replace(
            self, counts=self.count(mask), jets={k: v[mask] for k, v in self.jets.items()}
        )

    def keep(self, mask: Array) -> Events:
        jets = np.repeat(mask, self.counts)
        return Events(
            self.counts[mask],
            {name: values[jets] for name, values in self.jets.items()},
            {name: values[mask] for name, values in self.columns.items()},
            self.large_jets.keep(mask) if self.large_jets is not None else None,
            None if self.quarks is None else self.quarks[mask],
        )

    def split(self, size: int) -> Iterator[Events]:
        """Chunks of at most `size` events; always at least one."""
        edges = np.append(self.starts, self.counts.sum())
        large = self.large_jets.split(size) if self.large_jets is not None else repeat(None)
        for start in range(0, max(len(self), 1), size):
            stop = min(start + size, len(self))
            yield Events(
                self.counts[start:stop],
                {name: values[edges[start] : edges[stop]] for name, values in self.jets.items()},
                {name: values[start:stop] for name, values in self.columns.items()},
                next(large),
                None if self.quarks is None else self.quarks[start:stop],
            )

    @staticmethod
    def concatenate(parts: Sequence[Events]) -> Events:
        """Join chunks, keeping the columns that all of them have."""

        if any("mask" in part.jets for part in parts):
            parts = [part.masking(np.ones(len(part.owner), bool)) for part in parts]

        quarks = [part.quarks for part in parts if part.quarks is not None]
        large = [part.large_jets for part in parts if part.large_jets is not None]

        def join(tables: list[dict[str, Array]]) -> dict[str, Array]:
            shared = [name for name in tables[0] if all(name in table for table in tables)]
            return {name: np.concatenate([table[name] for table in tables]) for name in shared}

        return Events(
            np.concatenate([part.counts for part in parts]),
            join([part.jets for part in parts]),
            join([part.columns for part in parts]),
            Events.concatenate(large) if len(large) == len(parts) else None,
            np.concatenate(quarks) if len(quarks) == len(parts) else None,
        )


def delta_r(eta1: Array, phi1: Array, eta2: Array, phi2: Array) -> Array:
    def direction(eta: Array, phi: Array) -> vector.VectorNumpy3D:
        return vector.array({"rho": np.ones_like(eta), "eta": eta, "phi": phi})

    with np.errstate(invalid="ignore"):  # NaN in, NaN out: never a match
        return direction(eta1, phi1).deltaR(direction(eta2, phi2))


def pairs_within(first: Events, second: Events, radius: float) -> tuple[Array, Array]:
    """The flat positions of the objects of `first` and `second` that are nearer than `radius`."""
    sizes = first.counts[second.owner]
    j = np.repeat(np.arange(len(sizes)), sizes)
    i = np.arange(len(j)) + np.repeat(first.starts[second.owner] - np.cumsum(sizes) + sizes, sizes)
    ours, theirs = first.jets, second.jets
    near = delta_r(ours["eta"][i], ours["phi"][i], theirs["eta"][j], theirs["phi"][j]) < radius
    return i[near], j[near]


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
