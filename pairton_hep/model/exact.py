"""Sums and maxima over all assignments, by dynamic programming over sets of jets.

An assignment's weight is the product of exp(score) over its disjoint candidates, times a factor for
its pattern. What a pattern can do with one set of jets follows from what its two halves can do with
the two pieces of that set, so no assignment is ever listed.
"""

from __future__ import annotations

from math import comb

import torch
from torch import Tensor

from pairton_hep.model.tables import Tables, memoized
from pairton_hep.topology import Pattern


def _halves(pattern: Pattern) -> tuple[Pattern, Pattern]:
    """Peel off the last kind or, if there is only one, its last occurrence."""
    cut = pattern.index(pattern[-1]) or len(pattern) - 1
    return pattern[:cut], pattern[cut:]


def _without(pattern: Pattern, kind: str) -> Pattern:
    position = pattern.index(kind)
    return pattern[:position] + pattern[position + 1 :]


def table_entries(tables: Tables) -> int:
    """Roughly, the multiplications per event that `ExactSearch` needs, and its tables' size."""
    sizes = {
        (tables.topology.sizes[kind], tables.size(_without(pattern, kind)))
        for pattern in tables.topology.patterns
        for kind in pattern
    }
    return sum(comb(tables.jets, one) * comb(tables.jets, others) for one, others in sizes)


class ExactSearch:
    """`scores` are [candidates, batch] for each kind."""

    def __init__(self, scores: dict[str, Tensor], tables: Tables) -> None:
        self.scores, self.tables = scores, tables

    def _splits(self, pattern: Pattern) -> Tensor:
        left, right = _halves(pattern)
        return self.tables.splits(
            self.tables.size(left), self.tables.size(right), left[-1] == right[0]
        )

    def _by_set(self, values: Tensor, kind: str) -> Tensor:
        return values.unflatten(0, (-1, self.tables.ways(kind)))

    def _pieces(self, pattern: Pattern, values: tuple[Tensor, ...]) -> list[Tensor]:
        """For each half, its values [sets, splits, batch] on its piece of every split."""
        return [
            half.index_select(0, side.flatten()).unflatten(0, side.shape)
            for half, side in zip(values, self._splits(pattern), strict=True)
        ]

    @memoized
    def _weights(self, kind: str) -> Tensor:
        return self.scores[kind].exp()

    @memoized
    def _sum(self, pattern: Pattern) -> Tensor:
        """[sets, batch]: the total weight of the pattern's assignments that use exactly a set."""
        if len(pattern) == 1:
            return self._by_set(self._weights(pattern[0]), pattern[0]).sum(1)
        left, right = self._pieces(pattern, tuple(map(self._sum, _halves(pattern))))
        return (left * right).sum(1)

    @memoized
    def _max(self, pattern: Pattern) -> Tensor:
        """[sets, batch]: the best score among the same."""
        if len(pattern) == 1:
            return self._by_set(self.scores[pattern[0]].detach(), pattern[0]).amax(1)
        left, right = self._pieces(pattern, tuple(map(self._max, _halves(pattern))))
        return left.add_(right).amax(1)

    @memoized
    def _beside(self, size: int, pattern: Pattern) -> Tensor | float:
        """[sets, batch]: the total weight of the pattern's assignments that avoid a set."""
        if not pattern:
            return 1.0
        return self.tables.disjoint(size, self.tables.size(pattern)) @ self._sum(pattern)

    def total(self, factors: Tensor) -> Tensor:
        """[batch]: the weight of all assignments, given the patterns' factors [patterns, batch]."""
        terms = []
        for pattern, factor in zip(self.tables.topology.patterns, factors, strict=True):
            if pattern:
                kind = pattern[0]
                rest = self._beside(self.tables.topology.sizes[kind], pattern[1:])
                factor = factor * (self._sum((kind,)) * rest).sum(0) / pattern.count(kind)
            terms.append(factor)
        return torch.stack(terms).sum(0)

    def marginals(self, factors: Tensor) -> dict[str, Tensor]:
        """[candidates, batch]: the weight of the assignments that hold each candidate outermost."""
        result = {}
        for kind, size in self.tables.topology.sizes.items():
            rest = torch.zeros_like(self._sum((kind,)))
            for pattern, factor in zip(self.tables.topology.patterns, factors, strict=True):
                if kind in pattern:
                    rest = rest + factor * self._beside(size, _without(pattern, kind))
            result[kind] = (self._by_set(self._weights(kind), kind) * rest[:, None]).flatten(0, 1)
        return result

    def best(self, pattern: Pattern, count: int) -> Tensor:
        """[len(pattern), count or fewer, batch]: the candidates of the best assignments, in order.

        Start from the best sets of jets and cut them up, piece by piece. `_max` says exactly what
        each partial choice can still reach, so keeping `count` at each step loses none of the best.
        """
        score, chosen = _top(self._max(pattern).T, count)
        pieces, position = [pattern], 0
        state = chosen[None]  # [pieces, batch, count]: a set, or a candidate once it is settled
        while position < len(pieces):
            piece, sets = pieces[position], state[position]
            if len(piece) == 1:
                ways = self.tables.ways(piece[0])
                options = (sets[..., None] * ways + torch.arange(ways, device=sets.device))[None]
                sources = [self.scores[piece[0]].detach()]
            else:
                options = self._splits(piece)[:, sets]
                pieces[position : position + 1] = _halves(piece)
                sources = [self._max(half) for half in _halves(piece)]
            terms = [s.T.gather(1, o.flatten(1)) for s, o in zip(sources, options, strict=True)]
            values = sum(terms[1:], terms[0]).view_as(options[0])
            values = values + (score - self._max(piece).T.gather(1, sets))[..., None]
            score, chosen = _top(values.flatten(1), count)
            kept = state.gather(2, (chosen // options.shape[-1]).expand(len(state), -1, -1))
            new = options.flatten(2).gather(2, chosen.expand(len(options), -1, -1))
            state = torch.cat([kept[:position], new, kept[position + 1 :]])
            position += len(piece) == 1
        return state.transpose(1, 2).contiguous()


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return values.topk(min(count, values.shape[1]))
