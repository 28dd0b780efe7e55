"""Sums and maxima over all assignments, by dynamic programming over sets of jets.

An assignment's weight is the product of exp(score) over its candidates, times a factor for its
pattern. What a pattern can do with one set of jets follows from what its two halves can do with the
two parts of that set, so no assignment is ever listed.
"""

from __future__ import annotations

from math import comb

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables, memoized
from pairton_hep.topology import Pattern


def _halves(pattern: Pattern) -> tuple[Pattern, Pattern]:
    """Split off the last kind or, if there is only one kind, its last resonance."""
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
    """`scores` are [candidates, batch] for each kind. `factors` are [patterns, batch]."""

    def __init__(self, scores: dict[str, Tensor], tables: Tables) -> None:
        self.scores, self.tables = scores, tables

    def _splits(self, pattern: Pattern) -> Tensor:
        left, right = _halves(pattern)
        return self.tables.splits(
            self.tables.size(left), self.tables.size(right), left[-1] == right[0]
        )

    def _by_set(self, values: Tensor, kind: str) -> Tensor:
        """[sets, candidates with that set of jets, batch]"""
        return values.unflatten(0, (-1, self.tables.ways(kind)))

    def _on_splits(self, pattern: Pattern, halves: list[Tensor]) -> list[Tensor]:
        """For each half, its values [sets, splits, batch] on its part of every split."""
        return [
            half.index_select(0, side.flatten()).unflatten(0, side.shape)
            for half, side in zip(halves, self._splits(pattern), strict=True)
        ]

    @memoized
    def weights(self, kind: str) -> Tensor:
        return self.scores[kind].exp()

    @memoized
    def weight_by_set(self, pattern: Pattern) -> Tensor:
        """[sets, batch]: the total weight of the assignments that use exactly each set of jets."""
        if len(pattern) == 1:
            weights = self.weights(pattern[0])
            alone = self.tables.ways(pattern[0]) == 1
            return weights if alone else self._by_set(weights, pattern[0]).sum(1)
        left, right = self._on_splits(pattern, [self.weight_by_set(h) for h in _halves(pattern)])
        return (left * right).sum(1)

    @memoized
    def _best_by_set(self, pattern: Pattern) -> Tensor:
        """[sets, batch]: the highest score of an assignment that uses exactly each set of jets."""
        if len(pattern) == 1:
            return self._by_set(self.scores[pattern[0]].detach(), pattern[0]).amax(1)
        left, right = self._on_splits(pattern, [self._best_by_set(h) for h in _halves(pattern)])
        return left.add_(right).amax(1)

    @memoized
    def _weight_beside(self, size: int, pattern: Pattern) -> Tensor:
        """[sets, batch]: the total weight of the assignments that avoid each set of `size` jets."""
        return self.tables.disjoint(size, self.tables.size(pattern)) @ self.weight_by_set(pattern)

    def pattern_weights(self, factors: Tensor) -> Tensor:
        """[patterns, batch]: the weight of all assignments of each pattern."""
        nothing = torch.zeros_like(factors[0])
        totals = []
        for pattern in self.tables.topology.patterns:
            if not pattern or not self.tables.allows(pattern):
                totals.append(nothing if pattern else nothing + 1)
                continue
            kind, others = pattern[0], pattern[1:]
            weights = self.weight_by_set((kind,))
            if others:
                weights = weights * self._weight_beside(self.tables.topology.sizes[kind], others)
            totals.append(weights.sum(0) / pattern.count(kind))
        return torch.stack(totals) * factors

    def marginals(self, factors: Tensor) -> dict[str, Tensor]:
        """[candidates, batch]: the weight of the assignments that hold each without its parent."""
        result = {}
        for kind in self.scores:
            size, beside = self.tables.topology.sizes[kind], torch.zeros_like(factors[:1])
            for pattern, factor in zip(self.tables.topology.patterns, factors, strict=True):
                if pattern == (kind,):
                    beside = beside + factor
                elif kind in pattern and self.tables.allows(pattern):
                    others = self._weight_beside(size, _without(pattern, kind))
                    beside = torch.addcmul(beside, factor, others)
            result[kind] = (self._by_set(self.weights(kind), kind) * beside[:, None]).flatten(0, 1)
        return result

    def best(self, pattern: Pattern, count: int) -> Tensor:
        """[len(pattern), count or fewer, batch]: the candidates of the best assignments, in order.

        Start from the best sets of jets. Split each into a set for each resonance, and then choose
        each resonance's candidate on its set. The best score that a partial choice can still reach
        is known exactly, so keeping `count` choices at each step loses none of the best.
        """
        score, sets = _top(self._best_by_set(pattern).T, count)
        parts = [pattern]
        state = sets[None]  # [parts, batch, count]: a set of jets, or a candidate once it is chosen
        for position in range(len(pattern)):
            while len(parts[position]) > 1:
                part = parts[position]
                options = self._splits(part)[:, state[position]]
                values = [self._best_by_set(half) for half in _halves(part)]
                score, state = self._refine(score, state, position, part, options, values, count)
                parts[position : position + 1] = _halves(part)
            (kind,), ways = parts[position], self.tables.ways(parts[position][0])
            if ways > 1:
                options = state[position, ..., None] * ways + torch.arange(ways, device=sets.device)
                values = [self.scores[kind].detach()]
                score, state = self._refine(
                    score, state, position, (kind,), options[None], values, count
                )
        return state.transpose(1, 2).contiguous()

    def _refine(
        self,
        score: Tensor,
        state: Tensor,
        position: int,
        part: Pattern,
        options: Tensor,
        values: list[Tensor],
        count: int,
    ) -> tuple[Tensor, Tensor]:
        """Replace one part of each partial choice by each of its options, and keep the best.

        `options` is [new parts, batch, choices, options], and indexes the new parts' `values`.
        """
        without_part = score - self._best_by_set(part).T.gather(1, state[position])
        reachable = without_part[..., None]
        for value, option in zip(values, options, strict=True):
            reachable = reachable + value.T.gather(1, option.flatten(1)).view_as(option)
        score, chosen = _top(reachable.flatten(1), count)
        kept = state.gather(2, (chosen // options.shape[-1]).expand(len(state), -1, -1))
        new = options.flatten(2).gather(2, chosen.expand(len(options), -1, -1))
        return score, torch.cat([kept[:position], new, kept[position + 1 :]])


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return values.topk(min(count, values.shape[1]))
