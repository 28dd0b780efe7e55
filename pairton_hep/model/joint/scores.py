"""From the trunk's representations to the scores of candidates and of patterns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn

from pairton_hep.model.combinations import Tables, links, parts
from pairton_hep.model.config import JointConfig
from pairton_hep.model.joint.features import candidate_width
from pairton_hep.model.layers import (
    Embedding,
    Linear,
    activation,
    infers_on_cpu,
    sum_rows,
    take_rows,
    zeroed,
)
from pairton_hep.topology import Topology

_BLOCK = 400_000  # numbers in the hidden state of the candidates that a CPU scores at once


class CandidateHead(nn.Module):
    """Scores every candidate of one kind, from its daughters, their pairs and its kinematics.

    Interchangeable daughters share a projection, so their order does not matter.
    """

    def __init__(self, config: JointConfig, topology: Topology, kind: str) -> None:
        super().__init__()
        self.activated = activation(config.activation)
        self.kind, width = kind, config.candidate
        self.parts = [name for name, _ in parts(topology, kind)]
        self.links = [role for role, _, _ in links(topology, kind)]
        sources = {name: width if name in topology.sizes else config.single for name in self.parts}
        sources |= dict.fromkeys(self.links, config.pair)
        self.project = nn.ModuleDict({role: Linear(size, width) for role, size in sources.items()})
        self.embed = Embedding(candidate_width(topology, kind), width, bias=False)
        self.hidden = Linear(width, width, then=config.activation)
        self.has_parent = any(kind in topology.daughters(other) for other in topology.sizes)
        self.score = zeroed(Linear(width, 1))

    def forward(
        self,
        single: Tensor,
        pair: Tensor,
        daughters: dict[str, CandidateStates],
        features: Tensor,
        tables: Tables,
    ) -> CandidateStates:
        sources = dict.fromkeys(self.links, pair)
        sources |= {
            name: daughters[name].every if name in daughters else single for name in self.parts
        }
        rows = {role: project(sources[role]) for role, project in self.project.items()}
        starts = dict(
            zip(rows, accumulate((r.shape[0] for r in rows.values()), initial=0), strict=False)
        )
        index = tables.terms(self.kind, tuple(starts[role] for role in self.parts + self.links))
        return CandidateStates(self, torch.cat(list(rows.values())), index, features)

    def state(self, terms: Tensor, features: Tensor) -> Tensor:
        """[..., batch, width], from the sum of what the daughters and their pairs contribute."""
        return self.hidden(self.activated(self.embed(features, onto=terms)))


@dataclass(frozen=True)
class CandidateStates:
    """The hidden states of one kind of candidate, worked out as they are needed.

    All of them together would be the largest tensor of a batch, and too large for a CPU's cache.
    """

    head: CandidateHead
    rows: Tensor
    """[rows, batch, width]: what each jet, pair and daughter contributes."""
    index: Tensor
    """[candidates, terms]: the rows of each candidate."""
    features: Tensor
    """[features, candidates, batch]"""

    def _of(self, some: slice) -> Tensor:
        return self.head.state(sum_rows(self.rows, self.index[some]), self.features[:, some])

    @cached_property
    def every(self) -> Tensor:
        """[candidates, batch, width]"""
        return self._of(slice(None))

    def of_chosen(
        self, chosen: Tensor, features: Tensor, flat: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """[..., events, width] for candidates [..., events], which `flat` finds in the batch."""
        return self.head.state(take_rows(self.rows, flat(self.index.T[:, chosen])).sum(0), features)

    def scores(self) -> Tensor:
        """[candidates, batch]"""
        if self.head.has_parent or not infers_on_cpu(self.rows):
            return self.head.score(self.every).squeeze(-1)
        size = -(-_BLOCK // self.rows[0].numel())
        blocks = (slice(start, start + size) for start in range(0, len(self.index), size))
        return torch.cat([self.head.score(self._of(block)) for block in blocks]).squeeze(-1)


class PatternHead(nn.Module):
    """A term for each pattern, which says how likely the event is to have lost which jets."""

    def __init__(self, config: JointConfig, topology: Topology) -> None:
        super().__init__()
        self.activated = activation(config.activation)
        self.hidden = Linear(config.single, config.single)
        self.count = nn.Parameter(torch.zeros(config.single))
        self.out = zeroed(Linear(config.single, len(topology.patterns)))
        self.slots = len(topology.slots)
        self.too_few = (
            nn.Parameter(torch.zeros(self.slots * config.single)) if config.context else None
        )

    def forward(self, whole: Tensor, tables: Tables) -> Tensor:
        """[patterns, batch], from the mean over jets, [batch, width]."""
        if tables.jets >= self.slots or self.too_few is None:
            number = max(tables.jets - self.slots, 0) ** 0.5 * self.count
        else:
            number = self.too_few.view(self.slots, -1)[tables.jets]
        return self.out(self.activated(self.hidden(whole) + number)).T
