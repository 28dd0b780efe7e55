"""The columns of a TTree or an RNTuple, and of the other trees in its file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import awkward as ak

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import plain_tree_name, tree_names
from pairton_hep.inputs import families
from pairton_hep.inputs.columns import Fetch

RESULT_PREFIX = "Pairton"
"""How the names start of all that this package adds to a ROOT file."""


def find_tree(file: Any, name: str | None) -> str:
    """The tree that the user named, or else the only one that can be meant."""
    trees = tree_names(file)
    if name is not None:
        if plain_tree_name(name) not in trees:
            raise PairtonError(f"no tree {name}; give {option('tree')} one of {listing(trees)}")
        return name
    usual = [tree for tree in trees if any(tree in family.trees for family in families.FAMILIES)]
    likely = usual or _event_trees(file)
    if len(likely) > 1:
        momentum = re.compile(r"jet.*p[tx]", re.IGNORECASE)
        likely = [tree for tree in likely if any(map(momentum.search, file[tree].keys()))] or likely
    if not likely:
        raise PairtonError(
            f"holds no tree of events, only {listing(file.keys(cycle=False))}; give the ntuple "
            "itself"
        )
    if len(likely) > 1:
        raise PairtonError(f"choose the tree with {option('tree')}, from {listing(likely)}")
    return likely[0]


def _event_trees(file: Any) -> list[str]:
    others = [tree for tree in tree_names(file) if tree not in families.BOOKKEEPING_TREES]
    return [tree for tree in others if not tree.startswith(RESULT_PREFIX)]


class TreeColumns:
    """A column of another tree in the file, with the same entries, is named ``tree.branch``."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self.name, self._tree = file, name, file[name]
        self.entries: int = self._tree.num_entries
        self._is_rntuple = not hasattr(self._tree, "common_entry_offsets")
        if self._is_rntuple:
            self._branches: dict[str, Any] = dict.fromkeys(_field_names(self._tree))
        else:  # where a name is used twice the first one counts, as in ROOT
            self._branches = {b.name: b for b in reversed(self._tree.values(recursive=True))}
        self.names = list(self._branches)
        self._opened: dict[str, TreeColumns] = {}

    @cached_property
    def other_trees(self) -> list[str]:
        return [tree for tree in _event_trees(self._file) if tree != plain_tree_name(self.name)]

    def _other(self, tree: str) -> TreeColumns:
        if tree not in self._opened:
            self._opened[tree] = TreeColumns(self._file, tree)
        return self._opened[tree]

    def names_in(self, tree: str) -> list[str]:
        """The columns of another tree, which must be of the same events."""
        if (other := self._other(tree)).entries != self.entries:
            raise PairtonError(
                f"the tree {tree} has {other.entries} entries and {self.name} has {self.entries}, "
                "so they cannot be read together"
            )
        return [f"{tree}.{name}" for name in other.names]

    def names_elsewhere(self) -> list[str]:
        alike = [tree for tree in self.other_trees if self._other(tree).entries == self.entries]
        return [name for tree in alike for name in self.names_in(tree)]

    def fetch(self, name: str, start: int = 0, stop: int | None = None) -> ak.Array:
        if name in self._branches:
            branch = self._tree[name] if self._is_rntuple else self._branches[name]
            return branch.array(entry_start=start, entry_stop=stop)
        for tree in self.other_trees:
            if name.startswith(f"{tree}."):
                return self._other(tree).fetch(name[len(tree) + 1 :], start, stop)
        raise PairtonError(f"the tree {self.name} has no branch {name}")

    def fetchers(self, size: int, guide: str) -> Iterator[Fetch]:
        """One for each range of at most `size` entries, in order; for no entries, an empty one.

        Whole baskets of the column `guide` are read, and handed out in slices, so that no basket is
        decompressed many times.
        """
        if self._is_rntuple:
            edges = [cluster.num_first_entry for cluster in self._tree.cluster_summaries]
        elif guide in self._branches:
            edges = self._branches[guide].entry_offsets
        else:
            edges = list(range(0, self.entries, size))
        starts = [0]
        for previous, edge in pairwise([*edges, self.entries]):
            if edge - starts[-1] > size and previous > starts[-1]:
                starts.append(previous)
        for start, stop in pairwise([*starts, self.entries]):
            held: dict[str, ak.Array] = {}
            for first in range(0, stop - start if self.entries else 1, size):
                yield partial(self._slice, held, start, stop, slice(first, first + size))

    def _slice(
        self, held: dict[str, ak.Array], start: int, stop: int, rows: slice, name: str
    ) -> ak.Array:
        if name.startswith("Particle."):  # its baskets are far smaller than those of the jets
            return self.fetch(name, start + rows.start, min(start + rows.stop, stop))
        if name not in held:
            held[name] = self.fetch(name, start, stop)
        return held[name][rows]


def _field_names(rntuple: Any) -> Iterator[str]:
    """Its columns. Asking every field of a NanoAOD for subfields would take ten seconds."""
    for field in rntuple.fields:
        if re.search(r"\b(u?int\d+_t|float|double|bool|char)\W*(\d+\W*)?$", field.typename):
            yield field.name
        elif not field.name.startswith("_"):
            yield from (f"{field.name}.{name}" for name in field.keys(full_paths=False))
