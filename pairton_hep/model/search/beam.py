"""A beam search that stands in for `ExactSearch` where that would be too large.

It lists the best assignments that it can find for each pattern, and sums over those alone. Weight
that it misses is shared among the rest, so probabilities come out too high in unsure events.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables, memoized
from pairton_hep.topology import Pattern

BEAM_WIDTH = 128
_IMPOSSIBLE = -1e9


class BeamSearch:
    """`scores` are [candidates, batch] for each kind."""

    def __init__(self, scores: dict[str, Tensor], tables: Tables, width: int = BEAM_WIDTH) -> None:
        self.scores, self.tables, self.width = scores, tables, width

    @memoized
    def _beam(self, pattern: Pattern) -> tuple[Tensor, Tensor]:
        """Scores [batch, rows], best first, and candidates [len(pattern), batch, rows].

        The rows for a pattern are those for all but its last resonance, each extended by one.
        """
        kind, scores = pattern[-1], self.scores[pattern[-1]].T
        if len(pattern) == 1:
            best, chosen = scores.topk(min(self.width, scores.shape[1]))
            return best, chosen[None]
        before, held = self._beam(pattern[:-1])
        barred = self._sharing_jets(pattern[:-1], held, kind)
        if kind in pattern[:-1]:
            barred |= self._repeating(pattern[:-1], held, before > _IMPOSSIBLE / 2, scores.shape[1])
        extended = (before[..., None] + scores[:, None]).masked_fill(barred, _IMPOSSIBLE).flatten(1)
        best, chosen = extended.topk(min(self.width, extended.shape[1]))
        row, added = chosen // scores.shape[1], chosen % scores.shape[1]
        return best, torch.cat([held.gather(2, row.expand(len(held), -1, -1)), added[None]])

    def _sharing_jets(self, kinds: Pattern, held: Tensor, kind: str) -> Tensor:
        """[batch, rows, candidates]: whether a candidate takes a jet that a row already uses."""
        members = [self.tables.membership(k)[c] for k, c in zip(kinds, held, strict=True)]
        return torch.stack(members).sum(0) @ self.tables.membership(kind).T > 0

    def _repeating(self, kinds: Pattern, held: Tensor, possible: Tensor, candidates: int) -> Tensor:
        """[batch, rows, candidates]: whether an earlier row reaches the same assignment.

        Like resonances can be added in any order. If two rows differ in just one candidate, each
        extended by the other's gives the same assignment, so the later row must not be.
        """
        alike = kinds.count(kinds[-1])
        same_kind = [slice(kinds.index(k), kinds.index(k) + kinds.count(k)) for k in kinds]
        equal = held[:, None, :, :, None] == held[None, :, :, None, :]
        # [resonance of the earlier row, batch, earlier row, later row]
        missing_later = ~torch.stack([equal[i, like].any(0) for i, like in enumerate(same_kind)])
        differ_in_one = (missing_later[-alike:].sum(0) == 1) & ~missing_later[:-alike].any(0)
        differ_in_one &= torch.ones_like(differ_in_one).triu(1) & possible[..., None]
        difference = (missing_later[-alike:] * held[-alike:, :, :, None]).sum(0) * differ_in_one
        times = torch.zeros(*possible.shape, candidates, device=held.device)
        return times.scatter_add_(2, difference.mT, differ_in_one.mT.float()) > 0

    def pattern_weights(self, factors: Tensor) -> Tensor:
        one = torch.ones_like(factors[0])
        patterns = self.tables.topology.patterns
        return (
            torch.stack([self._beam(p)[0].exp().sum(1) if p else one for p in patterns]) * factors
        )

    def marginals(self, factors: Tensor) -> dict[str, Tensor]:
        result = {kind: torch.zeros_like(scores) for kind, scores in self.scores.items()}
        for pattern, factor in zip(self.tables.topology.patterns, factors, strict=True):
            if pattern:
                scores, held = self._beam(pattern)
                for kind, chosen in zip(pattern, held, strict=True):
                    result[kind] = result[kind].scatter_add(0, chosen.T, factor * scores.T.exp())
        return result

    def best(self, pattern: Pattern, count: int) -> Tensor:
        return self._beam(pattern)[1][..., :count].transpose(1, 2).contiguous()
