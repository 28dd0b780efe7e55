"""A beam search that stands in for `ExactSearch` where that would be too large.

It lists the best assignments that it can find for each pattern, and sums over those alone. Weight
that it misses is shared among the rest, so probabilities come out too high in unsure events.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.tables import Tables, memoized
from pairton_hep.topology import Pattern

WIDTH = 128
_IMPOSSIBLE = -1e9


class BeamSearch:
    """`scores` are [candidates, batch] for each kind."""

    def __init__(self, scores: dict[str, Tensor], tables: Tables, width: int = WIDTH) -> None:
        self.scores, self.tables, self.width = scores, tables, width

    @memoized
    def _beam(self, pattern: Pattern) -> tuple[Tensor, Tensor]:
        """Scores [batch, width], best first, and candidates [len(pattern), batch, width]."""
        kind, scores = pattern[-1], self.scores[pattern[-1]].T
        if len(pattern) == 1:
            best, chosen = scores.topk(min(self.width, scores.shape[1]))
            return best, chosen[None]
        before, held = self._beam(pattern[:-1])
        used = torch.stack(
            [self.tables.membership(k)[c] for k, c in zip(pattern[:-1], held, strict=True)]
        )
        barred = used.sum(0) @ self.tables.membership(kind).T > 0
        # Interchangeable candidates reach one assignment in several orders. Bar an extension if an
        # earlier row of the beam reaches the same one: a row that differs from it in one candidate.
        if alike := pattern[:-1].count(kind):
            same = torch.tensor(
                [[a == b for b in pattern[:-1]] for a in pattern[:-1]], device=held.device
            )
            equal = held[:, None, :, :, None] == held[None, :, :, None, :]
            lacks = ~(equal & same[..., None, None, None]).any(1)  # [held, batch, row, later row]
            mine = lacks[-alike:]
            twin = (mine.sum(0) == 1) & ~lacks[:-alike].any(0)
            twin &= torch.ones_like(twin).triu(1) & (before > _IMPOSSIBLE / 2)[..., None]
            lacking = (mine * held[-alike:, :, :, None]).sum(0) * twin
            barred |= (
                torch.zeros_like(barred, dtype=before.dtype).scatter_add_(
                    2, lacking.mT, twin.mT.to(before.dtype)
                )
                > 0
            )
        extended = (before[..., None] + scores[:, None]).masked_fill(barred, _IMPOSSIBLE).flatten(1)
        best, chosen = extended.topk(min(self.width, extended.shape[1]))
        kept = held.gather(2, (chosen // scores.shape[1]).expand(len(held), -1, -1))
        return best, torch.cat([kept, (chosen % scores.shape[1])[None]])

    def total(self, factors: Tensor) -> Tensor:
        terms = [
            factor * self._beam(pattern)[0].exp().sum(1) if pattern else factor
            for pattern, factor in zip(self.tables.topology.patterns, factors, strict=True)
        ]
        return torch.stack(terms).sum(0)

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
