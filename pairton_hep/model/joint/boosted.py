"""The softmax over assignments in which large-radius jets may stand for resonances.

Such a candidate has one of a few *forms*: a large jet as a top, as a W beside a small b-jet, or as
a W whose b is lost. It excludes the small jets inside it, which differ from event to event. So sets
of jets are bit masks here, with the large jets in the bits above those of the small ones.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables
from pairton_hep.model.joint.posterior import Posterior
from pairton_hep.model.search import search
from pairton_hep.model.search.exact import ExactSearch
from pairton_hep.topology import Pattern, Topology


@dataclass(frozen=True)
class Form:
    kind: str
    """What the candidate is."""
    merged: str
    """What its large jet is: the same, or the daughter beside which it has a small jet."""

    @property
    def has_jet(self) -> bool:
        return self.kind != self.merged

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.merged}"


def forms(topology: Topology) -> list[Form]:
    merged = [kind for kind in topology.sizes if topology.resonances[kind].large_jet]
    parents = [Form(k, daughter) for k in topology.sizes for daughter in topology.daughters(k)]
    return [Form(kind, kind) for kind in merged] + [f for f in parents if f.merged in merged]


@dataclass(frozen=True)
class BoostedPosterior:
    """The weight of an assignment is that of its resolved part, times exp(score) of each boosted
    candidate, times a factor for the whole pattern.
    """

    resolved: Posterior
    scores: dict[Form, Tensor]
    """[large jets, 1 or jets, batch]"""
    pattern_terms: Tensor
    """[patterns, batch]; for assignments with a boosted candidate."""
    inside: Tensor
    """[large jets, jets, batch]: whether a small jet lies in a large one."""

    @property
    def tables(self) -> Tables:
        return self.resolved.tables

    @cached_property
    def bits(self) -> dict[Form, Tensor]:
        """[large jets, 1 or jets, batch]: the jets that each candidate uses or covers."""
        large, jets, _ = self.inside.shape
        each = 1 << torch.arange(jets + large, device=self.inside.device, dtype=torch.int32)
        covered = (self.inside * each[:jets, None]).sum(1, dtype=torch.int32) | each[jets:, None]
        with_jet = covered[:, None] | each[:jets, None]
        return {form: with_jet if form.has_jet else covered[:, None] for form in self.scores}

    def _combined(
        self, chosen: tuple[Form, ...], large: list[tuple[int, ...]]
    ) -> tuple[Tensor, Tensor]:
        """Weights and bits, [ways, batch], of these forms on each of these lists of large jets."""
        index = torch.tensor(large, device=self.inside.device).T
        weights, bits = self.scores[chosen[0]][index[0]].exp(), self.bits[chosen[0]][index[0]]
        for form, rows in zip(chosen[1:], index[1:], strict=True):
            more, theirs = self.scores[form][rows].exp()[:, None], self.bits[form][rows][:, None]
            disjoint = bits[:, :, None] & theirs == 0
            weights = (weights[:, :, None] * more * disjoint).flatten(1, 2)
            bits = (bits[:, :, None] | theirs).flatten(1, 2)
        return weights.flatten(0, 1), bits.flatten(0, 1)

    def _resolved_beside(self, pattern: Pattern, bits: Tensor) -> Tensor:
        """[ways, batch]: the weight of a resolved pattern's assignments that avoid these jets."""
        assert isinstance(self.resolved.search, ExactSearch)
        factor = self.resolved.pattern_terms[self.tables.topology.patterns.index(pattern)].exp()
        if not pattern:
            return factor
        free = bits[:, None] & self.tables.set_bits(self.tables.size(pattern)) == 0
        return factor * (free * self.resolved.search.weight_by_set(pattern)).sum(1)

    def pattern_weights(self) -> Tensor:
        """[patterns, batch]: the weight of all assignments, by their whole pattern."""
        patterns, tables = self.tables.topology.patterns, self.tables
        totals = list(self.resolved.pattern_weights())
        for chosen, large in _boosted_parts(list(self.scores), len(self.inside)).items():
            kinds = Counter(form.kind for form in chosen)
            wholes = [i for i, pattern in enumerate(patterns) if not kinds - Counter(pattern)]
            weights, bits = self._combined(chosen, large) if wholes else (None, None)
            for whole in wholes:
                rest = tuple(sorted((Counter(patterns[whole]) - kinds).elements()))
                if weights is not None and bits is not None and tables.allows(rest):
                    weight = (weights * self._resolved_beside(rest, bits)).sum(0)
                    totals[whole] = totals[whole] + weight * self.pattern_terms[whole].exp()
        return torch.stack(totals)

    def with_scores(
        self, resolved: dict[str, Tensor], boosted: dict[Form, Tensor]
    ) -> BoostedPosterior:
        rest = replace(self.resolved, search=search(resolved, self.tables))
        return replace(self, resolved=rest, scores=boosted)

    def outermost(self) -> tuple[dict[str, Tensor], dict[Form, Tensor], Tensor]:
        """The probability that each candidate is right without its parent, and the total weight.

        That probability is the derivative of the log of the total weight by the candidate's score.
        """
        with torch.inference_mode(False), torch.enable_grad():
            resolved = {
                k: s.clone().requires_grad_() for k, s in self.resolved.search.scores.items()
            }
            boosted = {form: s.clone().requires_grad_() for form, s in self.scores.items()}
            constants = {
                name: None if value is None else value.clone()
                for name in ("pattern_terms", "shortlist", "corrections")
                for value in [getattr(self.resolved, name)]
            }
            rest = Posterior(search(resolved, self.tables), **constants)  # type: ignore[arg-type]
            copy = BoostedPosterior(rest, boosted, self.pattern_terms.clone(), self.inside.clone())
            total = copy.pattern_weights().sum(0)
            leaves = [*resolved.values(), *boosted.values()]
            found = torch.autograd.grad(total.log().sum(), leaves, materialize_grads=True)
        return (
            dict(zip(resolved, found, strict=False)),
            dict(zip(boosted, found[len(resolved) :], strict=True)),
            total.detach(),
        )


def _boosted_parts(
    all_forms: list[Form], large_jets: int
) -> dict[tuple[Form, ...], list[tuple[int, ...]]]:
    """Each choice of forms, with the lists of different large jets that can take them."""
    found: dict[tuple[Form, ...], list[tuple[int, ...]]] = {}
    for number in range(1, large_jets + 1):
        for large, choice in product(
            combinations(range(large_jets), number), product(range(len(all_forms)), repeat=number)
        ):
            ordered = sorted(zip(choice, large, strict=True))
            chosen = tuple(all_forms[form] for form, _ in ordered)
            found.setdefault(chosen, []).append(tuple(jet for _, jet in ordered))
    return found
