"""From the trunk's representations to the scores of candidates and the logits of edges."""

from __future__ import annotations

from itertools import accumulate

import torch
from torch import Tensor, nn

from pairton_hep.model.config import ModelConfig
from pairton_hep.model.features import candidate_features
from pairton_hep.model.graphs import HINT_FEATURES
from pairton_hep.model.layers import Embedding, activated, sum_rows, zeroed
from pairton_hep.model.pairformer import outer_sum
from pairton_hep.model.tables import Tables, links, parts
from pairton_hep.topology import Topology


class CandidateHead(nn.Module):
    """Scores every candidate of one kind, from its products, their pairs and its kinematics.

    Interchangeable products share a projection, so their order does not matter.
    """

    def __init__(self, config: ModelConfig, topology: Topology, kind: str) -> None:
        super().__init__()
        self.kind, width = kind, config.candidate
        self.parts = [name for name, _ in parts(topology, kind)]
        self.links = [role for role, _, _ in links(topology, kind)]
        sources = {name: width if name in topology.sizes else config.single for name in self.parts}
        sources |= dict.fromkeys(self.links, config.pair)
        self.project = nn.ModuleDict(
            {role: nn.Linear(size, width) for role, size in sources.items()}
        )
        self.embed = Embedding(candidate_features(topology, kind), width, bias=False)
        self.hidden = nn.Linear(width, width)
        self.score = zeroed(nn.Linear(width, 1))

    def forward(
        self,
        single: Tensor,
        pair: Tensor,
        children: dict[str, Tensor],
        features: Tensor,
        tables: Tables,
    ) -> tuple[Tensor, Tensor]:
        """Scores [candidates, batch] and the hidden state [candidates, batch, width]."""
        rows = {
            role: project(pair if role in self.links else children.get(role, single))
            for role, project in self.project.items()
        }
        starts = dict(
            zip(rows, accumulate((r.shape[0] for r in rows.values()), initial=0), strict=False)
        )
        index = tables.terms(self.kind, tuple(starts[role] for role in self.parts + self.links))
        hidden = self.embed(features, onto=sum_rows(torch.cat(list(rows.values())), index))
        hidden = activated(self.hidden(activated(hidden)))
        return self.score(hidden).squeeze(-1), hidden


class PatternHead(nn.Module):
    """A term for each pattern: how likely this event is to have lost which jets."""

    def __init__(self, config: ModelConfig, topology: Topology) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.single, config.single)
        self.count = nn.Parameter(torch.zeros(config.single))
        self.out = zeroed(nn.Linear(config.single, len(topology.patterns)))
        self.slots = len(topology.slots)

    def forward(self, single: Tensor, tables: Tables) -> Tensor:
        """[patterns, batch]"""
        extra = (tables.jets - self.slots) ** 0.5
        return self.out(activated(self.hidden(single.mean(0)) + extra * self.count)).T


class EdgeHead(nn.Module):
    """A logit for each entry of each kind's graph, from an outer sum of the tokens."""

    def __init__(self, config: ModelConfig, topology: Topology) -> None:
        super().__init__()
        graphs = len(topology.sizes)
        self.from_single = nn.Linear(config.single, config.pair)
        self.from_pair = (
            None if config.paper_io else nn.Linear(config.pair, config.pair, bias=False)
        )
        self.diagonal = nn.Parameter(torch.zeros(config.pair))
        self.hidden = nn.Linear(config.pair, config.pair)
        self.out = zeroed(nn.Linear(config.pair, graphs))
        if config.shortlist:
            self.from_hints = Embedding(HINT_FEATURES * graphs, config.pair, bias=False)

    def forward(self, single: Tensor, pair: Tensor, hints: Tensor | None, tables: Tables) -> Tensor:
        """[graphs, edges, batch]. The first of the hints for each graph is already a logit."""
        hidden = (
            outer_sum(self.from_single(single), tables) + tables.diagonal[..., None] * self.diagonal
        )
        if self.from_pair:
            hidden = hidden + self.from_pair(pair)
        if hints is not None:
            hidden = self.from_hints(hints.flatten(0, 1) / 4, onto=hidden)
        logits = self.out(activated(self.hidden(activated(hidden)))).permute(2, 0, 1).float()
        return logits if hints is None else logits + hints[0]
