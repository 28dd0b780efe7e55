"""From the trunk's representations to the scores of candidates and of patterns."""

from __future__ import annotations

from itertools import accumulate

import torch
from torch import Tensor, nn

from pairton_hep.model.combinations import Tables, links, parts
from pairton_hep.model.config import JointConfig
from pairton_hep.model.joint.features import candidate_width
from pairton_hep.model.layers import Embedding, Linear, activation, sum_rows, zeroed
from pairton_hep.topology import Topology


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
        self.hidden = Linear(width, width)
        self.score = zeroed(Linear(width, 1))

    def forward(
        self,
        single: Tensor,
        pair: Tensor,
        daughters: dict[str, Tensor],
        features: Tensor,
        tables: Tables,
    ) -> tuple[Tensor, Tensor]:
        """Scores [candidates, batch] and the hidden state [candidates, batch, width]."""
        rows = {
            role: project(pair if role in self.links else daughters.get(role, single))
            for role, project in self.project.items()
        }
        starts = dict(
            zip(rows, accumulate((r.shape[0] for r in rows.values()), initial=0), strict=False)
        )
        index = tables.terms(self.kind, tuple(starts[role] for role in self.parts + self.links))
        hidden = self.embed(features, onto=sum_rows(torch.cat(list(rows.values())), index))
        hidden = self.activated(self.hidden(self.activated(hidden)))
        return self.score(hidden).squeeze(-1), hidden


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

    def forward(self, single: Tensor, tables: Tables) -> Tensor:
        """[patterns, batch]"""
        if tables.jets >= self.slots or self.too_few is None:
            number = max(tables.jets - self.slots, 0) ** 0.5 * self.count
        else:
            number = self.too_few.view(self.slots, -1)[tables.jets]
        return self.out(self.activated(self.hidden(single.mean(0)) + number)).T
