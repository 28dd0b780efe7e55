"""The joint decoder: one softmax over all assignments of an event, complete or not."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pairton_hep.model import kinematics
from pairton_hep.model.beam import BeamSearch
from pairton_hep.model.exact import ExactSearch, table_entries
from pairton_hep.model.tables import Tables, parts
from pairton_hep.topology import Topology

LARGEST_EXACT = 3_000_000
"""Table entries. Two tops are exact up to 21 jets, ttH up to 14 and four tops up to 13."""

Search = ExactSearch | BeamSearch


def is_exact(tables: Tables) -> bool:
    return table_entries(tables) <= LARGEST_EXACT


def largest_exact(topology: Topology, most: int) -> int:
    """The most jets, up to `most`, that the exact search takes; at least the final state's."""
    sizes, cpu = range(len(topology.slots), most + 1), torch.device("cpu")
    return max((n for n in sizes if is_exact(Tables(topology, n, False, cpu))), default=sizes[0])


def search(scores: dict[str, Tensor], tables: Tables) -> Search:
    return ExactSearch(scores, tables) if is_exact(tables) else BeamSearch(scores, tables)


@dataclass(frozen=True)
class Posterior:
    """An assignment's score is the sum of its candidates' scores, its pattern's term and, if it is
    on the shortlist, its correction.

    A complete assignment is given by the candidates [roots, batch] of `Topology.roots`.
    """

    search: Search
    pattern_terms: Tensor
    """[patterns, batch]"""
    shortlist: Tensor
    """[roots, shortlist, batch]: the best complete assignments before their corrections."""
    corrections: Tensor
    """[shortlist, batch]"""

    @property
    def _complete(self) -> tuple[str, ...]:
        return self.search.tables.topology.patterns[0]

    def _first_score(self, assignments: Tensor) -> Tensor:
        """[n, batch] for complete assignments [roots, n, batch], without corrections."""
        scores = self.search.scores
        terms = [scores[k].gather(0, c) for k, c in zip(self._complete, assignments, strict=True)]
        return sum(terms, self.pattern_terms[0])

    @cached_property
    def _listed(self) -> Tensor:
        return self._first_score(self.shortlist)

    @cached_property
    def shortlist_scores(self) -> Tensor:
        return self._listed + self.corrections

    @cached_property
    def _gain(self) -> Tensor:
        """[shortlist, batch]: the weight that each correction adds."""
        return self.shortlist_scores.exp() - self._listed.exp()

    @cached_property
    def first_total(self) -> Tensor:
        """[batch]: the softmax's denominator without the corrections."""
        return self.search.total(self.pattern_terms.exp())

    @cached_property
    def total(self) -> Tensor:
        return self.first_total + self._gain.sum(0)

    def best(self) -> Tensor:
        """The most probable assignment of the shortlist."""
        winner = self.shortlist_scores.T.argmax(1)
        return self.shortlist.gather(1, winner.expand(len(self.shortlist), 1, -1))[:, 0]

    def correction(self, assignment: Tensor) -> Tensor:
        """[batch]: what the second look adds to an assignment. Like roots may be in any order."""
        listed = torch.ones_like(self.corrections, dtype=torch.bool)
        for kind, candidate in zip(self._complete, assignment, strict=True):
            alike = self.shortlist[self._complete.index(kind) :][: self._complete.count(kind)]
            listed = listed & (alike == candidate).any(0)
        return (self.corrections * listed).sum(0)

    def probability(self, assignment: Tensor) -> Tensor:
        """[batch]: that the event is complete and this assignment is right."""
        score = self._first_score(assignment[:, None])[0] + self.correction(assignment)
        return (score.exp() / self.total).clamp(0, 1)

    def marginals(self) -> dict[str, Tensor]:
        """[candidates, batch] for each kind: the probability that a candidate is right."""
        tables = self.search.tables
        weights = self.search.marginals(self.pattern_terms.exp())
        for kind, listed in zip(self._complete, self.shortlist, strict=True):
            weights[kind] = weights[kind].scatter_add(0, listed, self._gain)
        for kind in reversed(weights):  # a W is also right when its top is
            for (name, _), index in zip(
                parts(tables.topology, kind), tables.products(kind), strict=True
            ):
                if name in weights:
                    spread = index[:, None].expand_as(weights[kind])
                    weights[name] = weights[name].scatter_add(0, spread, weights[kind])
        return {kind: (weight / self.total).clamp(0, 1) for kind, weight in weights.items()}


def by_descending_pt(assignment: Tensor, momenta: Tensor, tables: Tables) -> Tensor:
    """Order interchangeable roots, given the tokens' momenta [4, tokens, batch]."""
    complete, ordered = tables.topology.patterns[0], []
    for kind in dict.fromkeys(complete):
        alike = assignment[complete.index(kind) :][: complete.count(kind)]
        _, pt2 = kinematics.squares((tables.membership(kind)[alike].mT * momenta[:, None]).sum(2))
        ordered.append(alike.gather(0, pt2.topk(complete.count(kind), dim=0).indices))
    return torch.cat(ordered)


def descend(assignment: Tensor, tables: Tables) -> dict[int, Tensor]:
    """The candidate of every node that has jets, from those of the roots."""
    topology = tables.topology
    chosen = dict(zip(topology.roots, assignment, strict=True))
    for position, node in enumerate(topology.nodes):
        if position in chosen:
            children = (i for i, n in enumerate(topology.nodes) if n.parent == position and n.slots)
            for (name, _), index in zip(
                parts(topology, node.kind), tables.products(node.kind), strict=True
            ):
                if name in topology.sizes:
                    chosen[next(children)] = index[chosen[position]]
    return dict(sorted(chosen.items()))


def slot_table(assignment: Tensor, tables: Tables) -> Tensor:
    """[batch, slots]: the jet in each slot of a complete assignment."""
    topology = tables.topology
    chosen = dict(zip(topology.roots, assignment, strict=True))
    nodes = [(topology.nodes[i], chosen[i]) for i in sorted(chosen)]
    return (
        torch.cat([tables.members(n.kind)[c, : len(n.slots)] for n, c in nodes], 1)
        - tables.first_jet
    )
