"""Index tables of jet combinations, for events with one number of jets.

Batches never mix multiplicities, so everything combinatorial is a constant. Tensors keep the batch
after the combinatorial axis, so that indexing with a table copies long contiguous rows.

An *edge* is a pair of tokens. A *candidate* is one way to fill a resonance's
slots with jets, up to its symmetries: seven jets make 21 Ws and 105 tops.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from itertools import combinations, permutations
from math import comb
from typing import Any, Literal, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from pairton_hep.topology import JETS, LEPTONS, MOST_SLOTS, Pattern, Topology

F = TypeVar("F", bound=Callable[..., Any])
Pairs = Literal["ordered", "unordered", "distinct"]
"""Which are edges: all ij; those with i ≤ j; or those with i < j."""


def memoized(method: F) -> F:
    """Cache a method's results on its object."""

    @wraps(method)
    def cached(self: Any, *arguments: Any) -> Any:
        memo, key = self.__dict__.setdefault("_memo", {}), (method.__name__, *arguments)
        if key not in memo:
            memo[key] = method(self, *arguments)
        return memo[key]

    return cast("F", cached)


def parts(topology: Topology, kind: str) -> list[tuple[str, list[int]]]:
    """A kind's daughters, each with its columns in `Tables.members`: for a top, b [0] and W [1, 2].

    A daughter without jets, such as a leptonic W, stands for its leptons.
    """
    node = topology.nodes[topology.kinds[kind][0]]
    result = []
    for name, product in zip(topology.decay(kind), node.products, strict=True):
        if name in JETS:
            result.append((name, [node.slots.index(product)]))
        elif name not in LEPTONS and (child := topology.nodes[product]).slots:
            own = [len(node.slots) + node.leptons.index(lepton) for lepton in child.leptons]
            result.append((name, [node.slots.index(slot) for slot in child.slots] + own))
    taken = {column for _, columns in result for column in columns}
    for column, lepton in enumerate(node.leptons, len(node.slots)):
        if column not in taken:
            result.append((topology.leptons[lepton], [column]))
    return result


def links(topology: Topology, kind: str) -> list[tuple[str, int, int]]:
    """Pairs from different daughters, as role, column, column: for a top, (b, q) and (b, q')."""
    return [
        ("_".join(sorted((first, second))), i, j)
        for (first, these), (second, those) in combinations(parts(topology, kind), 2)
        for i in these
        for j in those
    ]


def _arrangements(topology: Topology, kind: str) -> dict[tuple[int, ...], tuple[int, ...]]:
    """Every order of a set of jets over a kind's slots, and the first that is equivalent to it."""
    symmetries = topology.symmetries(kind)
    return {
        order: min(tuple(order[i] for i in symmetry) for symmetry in symmetries)
        for order in permutations(range(topology.sizes[kind]))
    }


class Tables:
    def __init__(self, topology: Topology, jets: int, pairs: Pairs, device: torch.device) -> None:
        self.topology, self.jets, self.device = topology, jets, device
        self.first_jet = len(topology.leptons)
        self.tokens = self.first_jet + jets
        square = np.ones((self.tokens, self.tokens), bool)
        above = int(pairs == "distinct" and self.tokens > 1)  # no tensor may be empty
        row, column = np.nonzero(square if pairs == "ordered" else np.triu(square, above))
        self._edge = np.zeros(square.shape, np.int64)
        self._edge[column, row] = self._edge[row, column] = np.arange(len(row))
        self._binomial = np.array(
            [[comb(n, k) for k in range(max(jets, MOST_SLOTS) + 1)] for n in range(jets)]
        )
        self.kinds = [kind for kind, size in topology.sizes.items() if size <= jets]
        """The kinds of resonance that there are enough jets for."""
        self.edges = len(row)
        self.row, self.column = self._put(row), self._put(column)
        self.edge = self._put(self._edge)
        """[tokens, tokens]: the edge of each pair."""
        self.diagonal = self._put((row == column)[:, None])
        """[edges, 1]"""
        token = np.eye(self.tokens)
        self.ends = self._put(token[row] + token[column])
        """[edges, tokens]: it sums over the two ends of each edge."""
        others = (np.eye(len(row))[self._edge] * (1 - token[..., None])).sum(1)
        self.neighbours = self._put(others / max(self.tokens - 1, 1))
        """[tokens, edges]: it averages over the edges from a token to the others."""

    def _put(self, array: Any) -> Tensor:
        """Integers keep their type; all else becomes float32."""
        array = np.ascontiguousarray(array, array.dtype if array.dtype.kind == "i" else np.float32)
        with torch.inference_mode(False):  # training may use it later
            return torch.from_numpy(array).to(self.device)

    def size(self, pattern: Pattern) -> int:
        return sum(self.topology.sizes[kind] for kind in pattern)

    def allows(self, pattern: Pattern) -> bool:
        """Whether there are enough jets for all of these resonances."""
        return self.size(pattern) <= self.jets

    @memoized
    def set_bits(self, size: int) -> Tensor:
        """[sets, 1]: each set of so many jets, as a bit mask."""
        return self._put((1 << self._sets(size)).sum(1, keepdims=True).astype(np.int32))

    @memoized
    def candidate_bits(self, kind: str) -> Tensor:
        """[candidates, 1]: the jets of each, as a bit mask."""
        return self.set_bits(self.topology.sizes[kind]).repeat_interleave(self.ways(kind), 0)

    @memoized
    def left_over(self) -> Tensor:
        """[spare jets, 2 ** jets]: the tokens that a complete assignment with these bits leaves."""
        spare = self._sets(self.jets - len(self.topology.slots))
        table = np.zeros((spare.shape[1], 1 << self.jets), np.int64)
        table[:, (1 << self.jets) - 1 - (1 << spare).sum(1)] = spare.T + self.first_jet
        return self._put(table)

    @memoized
    def _sets(self, size: int) -> Any:
        """[sets, size]: all sets of so many jets, in the order of `_rank`."""
        sets = np.array(list(combinations(range(self.jets), size)), np.int64)
        return sets[np.argsort(self._rank(sets))]

    def _rank(self, sets: Any) -> Any:
        """The position of each sorted set among all sets of its size."""
        return self._binomial[sets, np.arange(1, sets.shape[-1] + 1)].sum(-1)

    @memoized
    def _ways(self, kind: str) -> tuple[Any, Any]:
        """The distinct arrangements of a set, and which of them each order amounts to."""
        arrangements = _arrangements(self.topology, kind)
        distinct = sorted(set(arrangements.values()))
        way = np.zeros((self.topology.sizes[kind],) * self.topology.sizes[kind], np.int64)
        for order, canonical in arrangements.items():
            way[order] = distinct.index(canonical)
        return np.array(distinct), way

    def ways(self, kind: str) -> int:
        """How many candidates share one set of jets. They are consecutive."""
        return len(self._ways(kind)[0])

    @property
    def most_candidates(self) -> int:
        """The number of candidates of the kind that has most."""
        return max(comb(self.jets, n) * self.ways(kind) for kind, n in self.topology.sizes.items())

    def find(self, kind: str, jets: Any) -> Any:
        """The candidates that NumPy arrays [..., slots] of jets make."""
        order = np.argsort(np.argsort(jets, axis=-1), axis=-1)
        way = self._ways(kind)[1][tuple(np.moveaxis(order, -1, 0))]
        return self._rank(np.sort(jets, axis=-1)) * self.ways(kind) + way

    @memoized
    def _members(self, kind: str) -> Any:
        size = self.topology.sizes[kind]
        jets = self._sets(size)[:, self._ways(kind)[0]].reshape(-1, size) + self.first_jet
        leptons = np.array(self.topology.nodes[self.topology.kinds[kind][0]].leptons, np.int64)
        return np.concatenate([jets, np.tile(leptons, (len(jets), 1))], axis=1)

    @memoized
    def members(self, kind: str) -> Tensor:
        """[candidates, members]: the tokens in slot order, then the leptons."""
        return self._put(self._members(kind))

    @memoized
    def membership(self, kind: str) -> Tensor:
        """[candidates, tokens]: 1 for a member."""
        return self._put(np.eye(self.tokens)[self._members(kind)].sum(1))

    @memoized
    def set_membership(self, kind: str) -> Tensor:
        """[sets, tokens]: the same for each set of jets, whose candidates all have its members."""
        return self._put(np.eye(self.tokens)[self._members(kind)[:: self.ways(kind)]].sum(1))

    @memoized
    def _daughters(self, kind: str) -> Any:
        members, columns = self._members(kind), []
        for name, part in parts(self.topology, kind):
            size = self.topology.sizes.get(name)
            jets = members[:, part[:size]] - self.first_jet
            columns.append(self.find(name, jets) if size else members[:, part[0]])
        return np.stack(columns)

    @memoized
    def daughters(self, kind: str) -> Tensor:
        """[parts, candidates]: the token or the candidate that each of `parts` is."""
        return self._put(self._daughters(kind))

    @memoized
    def _links(self, kind: str) -> Any:
        members = self._members(kind)
        return np.stack(
            [self._edge[members[:, i], members[:, j]] for _, i, j in links(self.topology, kind)]
        )

    @memoized
    def links(self, kind: str) -> Tensor:
        """[links, candidates]: the edge that each of `links` is."""
        return self._put(self._links(kind))

    @memoized
    def terms(self, kind: str, offsets: tuple[int, ...]) -> Tensor:
        """[candidates, parts + links]: the two tables above, as rows of one stacked tensor."""
        return self._put(np.concatenate([self._daughters(kind), self._links(kind)]).T + offsets)

    @memoized
    def splits(self, left: int, right: int, interchangeable: bool) -> Tensor:
        """[2, sets, splits]: every way to cut each set of `left` + `right` jets in two.

        Where the pieces are interchangeable, the last jet stays right, so that each counts once.
        """
        size = left + right
        lefts = list(combinations(range(size - interchangeable), left))
        rights = [[i for i in range(size) if i not in chosen] for chosen in lefts]
        sets = self._sets(size)
        return self._put(
            np.stack([self._rank(sets[:, np.array(side)]) for side in (lefts, rights)])
        )

    @memoized
    def disjoint(self, first: int, second: int) -> Tensor:
        """[sets of `first` jets, sets of `second`]: 1 where they share none."""
        these, those = (
            (1 << self._sets(size)).sum(1).astype(np.uint32) for size in (first, second)
        )
        return self._put(these[:, None] & those == 0)
