"""The paper's greedy reconstruction (appendix D).

``L`` is one graph's edge logits, [tokens, tokens, batch]. Jet indices are tensors with an entry for
each candidate, so a score is [candidates, batch].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, product

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables, parts
from pairton_hep.model.paper.graphs import Known
from pairton_hep.model.search import search
from pairton_hep.topology import JETS, Pattern

_FORBIDDEN = -1e4


def w_score(L: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """Algorithm 1: a W of jets i and j gains their edge, both ways, and loses their self-loops."""
    return 2 * L[i, j] - L[i, i] - L[j, j]


def b_score(L: Tensor, b: Tensor, others: Sequence[Tensor]) -> Tensor:
    """Algorithm 2: L_bi + L_bj − L_bb, for a jet b that joins the jets i and j of a known W."""
    return sum((L[b, i] for i in others), -L[b, b])


def candidate_scores(kind: str, L: Tensor, tables: Tables) -> Tensor:
    """The paper's two scores, extended to any decay.

    Any resonance of two jets is scored as a W. In others, each jet that is added is scored as a b,
    and two daughters that are already known gain the edges between them.
    """
    members, daughters = tables.members(kind).unbind(1), parts(tables.topology, kind)
    added = [columns[0] for name, columns in daughters if name in JETS]
    if len(added) == len(members) == 2:
        return w_score(L, *members)
    terms = [b_score(L, members[b], members[:b] + members[b + 1 :]) for b in added]
    known = [columns for name, columns in daughters if name not in JETS]
    for first, second in combinations(known, 2):
        terms += [L[members[i], members[j]] for i, j in product(first, second)]
    return sum(terms[1:], terms[0])


class _Reconstruction:
    """The resonances that have been chosen so far, and what they leave to choose from."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.known: Known = {kind: [] for kind in tables.topology.sizes}
        self._used: Tensor | None = None
        """[tokens, batch]: above 0 for a token of a chosen resonance."""
        self._orphans: dict[str, Tensor] = {}
        """[candidates, batch]: 1 for a chosen resonance that has no parent yet."""

    def _daughters(self, kind: str) -> list[tuple[str, Tensor]]:
        names = [name for name, _ in parts(self.tables.topology, kind)]
        return list(zip(names, self.tables.daughters(kind), strict=True))

    def restrict(self, kind: str, scores: Tensor) -> Tensor:
        """Forbid the candidates that take a used jet, or a daughter that was not chosen."""
        for name, index in self._daughters(kind):
            if name in JETS and self._used is not None:
                scores = scores.masked_fill(self._used[index] > 0, _FORBIDDEN)
            elif name in self._orphans:
                scores = scores.masked_fill(self._orphans[name][index] == 0, _FORBIDDEN)
        return scores

    def add(self, kind: str, chosen: Tensor, scores: Tensor) -> None:
        self.known[kind] = [*self.known[kind], chosen]
        orphans = self._orphans.get(kind, torch.zeros_like(scores))
        self._orphans[kind] = orphans.scatter(0, chosen[None], 1.0)
        for name, index in self._daughters(kind):
            if name in self._orphans:
                self._orphans[name] = self._orphans[name].scatter(0, index[chosen][None], 0.0)
        members = self.tables.membership(kind)[chosen].T
        self._used = members if self._used is None else self._used + members

    def final_state(self) -> Tensor:
        """[roots, batch]: the resonances that never got a parent."""
        pattern = self.tables.topology.patterns[0]
        return torch.cat(
            [self._orphans[k].T.topk(pattern.count(k)).indices.T for k in dict.fromkeys(pattern)]
        )


def decode_greedily(
    predict: Callable[[Known], Tensor], steps: list[Pattern], tables: Tables
) -> tuple[Tensor, Known]:
    """Algorithm 3: predict the masked edges, choose the best resonances, reveal them, and repeat.

    `predict` gives the logits of all graphs for the resonances that are known. The two b-jets of
    the last step are chosen together, and must differ. Returns the candidates of the final state,
    [roots, batch], and all resonances in the order in which they were chosen.
    """
    kinds, state = list(tables.topology.sizes), _Reconstruction(tables)
    for step in steps:
        logits = predict(state.known)
        scores = {
            kind: state.restrict(kind, candidate_scores(kind, logits[kinds.index(kind)], tables))
            for kind in dict.fromkeys(step)
        }
        for kind, chosen in zip(step, search(scores, tables).best(step, 1)[:, 0], strict=True):
            state.add(kind, chosen, scores[kind])
    return state.final_state(), state.known
