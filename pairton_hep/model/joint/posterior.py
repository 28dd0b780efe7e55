"""One softmax over all assignments of an event, complete or not."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pairton_hep.model.assignments import same_assignment
from pairton_hep.model.combinations import Tables, parts
from pairton_hep.model.search import Search


@dataclass(frozen=True)
class Posterior:
    """An assignment's score is the sum of its candidates' scores, its pattern's term and, if it is
    on the shortlist, its correction from reranking.

    An event with too few jets for the whole final state has no shortlist.
    """

    search: Search
    pattern_terms: Tensor
    """[patterns, batch]"""
    shortlist: Tensor | None = None
    """[roots, shortlist, batch]: the best complete assignments before their corrections."""
    corrections: Tensor | None = None
    """[shortlist, batch]; None if nothing is reranked."""

    @property
    def tables(self) -> Tables:
        return self.search.tables

    @property
    def _final_state(self) -> tuple[str, ...]:
        return self.tables.topology.patterns[0]

    def first_score(self, assignments: Tensor) -> Tensor:
        """[n, batch] for complete assignments [roots, n, batch], without corrections."""
        kinds, scores = self._final_state, self.search.scores
        terms = [scores[k].gather(0, c) for k, c in zip(kinds, assignments, strict=True)]
        return sum(terms, self.pattern_terms[0])

    def correction(self, assignments: Tensor) -> Tensor | float:
        """[n, batch]: what reranking adds to the scores of assignments [roots, n, batch]."""
        if self.shortlist is None or self.corrections is None:
            return 0.0
        listed = same_assignment(self.shortlist[:, :, None], assignments[:, None], self.tables)
        return (self.corrections[:, None] * listed).sum(0)

    def probability(self, assignments: Tensor) -> Tensor:
        """[n, batch]: that the event is fully matched, and each of the assignments is right."""
        score = self.first_score(assignments) + self.correction(assignments)
        return (score.exp() / self.total).clamp(0, 1)

    @cached_property
    def _factors(self) -> Tensor:
        return self.pattern_terms.exp()

    @cached_property
    def listed_weights(self) -> tuple[Tensor, Tensor]:
        """[shortlist, batch]: the weights of the shortlist before and after reranking."""
        assert self.shortlist is not None
        before = self.first_score(self.shortlist).exp()
        return before, before if self.corrections is None else before * self.corrections.exp()

    @cached_property
    def _gain(self) -> Tensor:
        before, after = self.listed_weights
        return after - before

    @cached_property
    def _first_pattern_weights(self) -> Tensor:
        return self.search.pattern_weights(self._factors)

    @cached_property
    def first_total(self) -> Tensor:
        """[batch]: the softmax's denominator without the corrections."""
        return self._first_pattern_weights.sum(0)

    @cached_property
    def total(self) -> Tensor:
        return (
            self.first_total if self.corrections is None else self.first_total + self._gain.sum(0)
        )

    def pattern_weights(self) -> Tensor:
        """[patterns, batch]: how `total` divides among the patterns."""
        weights = self._first_pattern_weights
        if self.corrections is None:
            return weights
        return torch.cat([weights[:1] + self._gain.sum(0), weights[1:]])

    def best(self) -> tuple[Tensor, Tensor]:
        """The most probable assignment of the shortlist, [roots, batch], and its probability."""
        assert self.shortlist is not None
        weight, winner = self.listed_weights[1].T.max(1)
        assignment = self.shortlist.gather(1, winner.expand(len(self.shortlist), 1, -1))[:, 0]
        return assignment, (weight / self.total).clamp(0, 1)

    def outermost_weights(self) -> dict[str, Tensor]:
        """[candidates, batch]: the weight of the assignments that hold each without its parent."""
        weights = self.search.marginals(self._factors)
        if self.shortlist is not None and self.corrections is not None:
            for kind, listed in zip(self._final_state, self.shortlist, strict=True):
                weights[kind] = weights[kind].scatter_add(0, listed, self._gain)
        return weights

    def marginals(self) -> dict[str, Tensor]:
        """[candidates, batch] for each kind: the probability that a candidate is right."""
        weights = with_daughters(self.outermost_weights(), self.tables)
        return {kind: weight / self.total for kind, weight in weights.items()}


def with_daughters(outermost: dict[str, Tensor], tables: Tables) -> dict[str, Tensor]:
    """Add each candidate's weight to its daughters': a W is also right whenever its top is."""
    weights = dict(outermost)
    for kind in reversed(weights):
        names = (name for name, _ in parts(tables.topology, kind))
        for name, index in zip(names, tables.daughters(kind), strict=True):
            if name in weights:
                spread = index[:, None].expand_as(weights[kind])
                weights[name] = weights[name].scatter_add(0, spread, weights[kind])
    return weights
