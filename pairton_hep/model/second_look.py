"""A second look at the best few assignments.

A candidate's score cannot know which jets are left over. An assignment does, so this head can ask
what the first cannot: would a spare jet, radiated by one of the quarks, complete a light top or W?
Nearly all candidates are hopeless, so a wide head on a few assignments is also the cheaper place
to spend arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pairton_hep.model import kinematics
from pairton_hep.model.config import ModelConfig
from pairton_hep.model.features import (
    MASS_FEATURES,
    Candidates,
    Features,
    candidate_features,
    log_gev,
    mass_features,
)
from pairton_hep.model.layers import (
    Embedding,
    activated,
    added,
    per_event,
    soft_clamp,
    take,
    take_rows,
    zeroed,
)
from pairton_hep.model.tables import Tables, parts
from pairton_hep.topology import Topology

LARGEST_CORRECTION = 6.0
_PAIR_FEATURES = 2  # the first two: distance and mass
_JET_FEATURES = 5  # the first five: those of the jet alone
_SYSTEM_FEATURES = 6


@dataclass(frozen=True)
class FirstLook:
    """What the first pass has worked out."""

    features: Features
    single: Tensor
    candidates: dict[str, Candidates]
    hidden: dict[str, Tensor]


class _RootView(nn.Module):
    """One resonance of the final state, seen beside the rest of its assignment."""

    def __init__(self, config: ModelConfig, topology: Topology, kind: str) -> None:
        super().__init__()
        self.kind, width = kind, config.second_look
        node = topology.nodes[topology.kinds[kind][0]]
        members = len(node.slots) + len(node.leptons)
        self.children_at = [
            (name, position)
            for position, (name, _) in enumerate(parts(topology, kind))
            if name in topology.sizes
        ]
        own = sum(
            candidate_features(topology, k) for k in (kind, *(k for k, _ in self.children_at))
        )
        self.from_hidden = nn.Linear(config.candidate, width)
        self.embed = Embedding(own + members * _JET_FEATURES + _SYSTEM_FEATURES, width, bias=False)
        spare = (
            MASS_FEATURES * (1 + len(self.children_at)) + members * _PAIR_FEATURES + _JET_FEATURES
        )
        self.spare_embed = Embedding(spare, width // 2)
        self.to_spare = nn.Linear(width, width // 2, bias=False)
        self.spare_hidden = nn.Linear(width // 2, width // 2)
        self.from_spare = nn.Linear(width // 2, width, bias=False)
        self.hidden = nn.Linear(width, width)

    def forward(
        self,
        first: FirstLook,
        chosen: Tensor,
        momenta: Tensor,
        system: Tensor,
        spare: Tensor,
        tables: Tables,
    ) -> Tensor:
        """[shortlist, batch, width], summed over the roots of this kind.

        `chosen` is [roots, shortlist, batch], `momenta` [4, roots, shortlist, batch], `system`
        [4, 1, shortlist, batch], and `spare` [spare jets, 1, shortlist, batch] holds tokens.
        """
        event, topology = first.features, tables.topology
        nodes = [(self.kind, per_event(chosen))]
        nodes += [
            (k, per_event(tables.products(self.kind)[i][chosen])) for k, i in self.children_at
        ]
        members = tables.members(self.kind).T[:, chosen]
        jet_features = event.single[:_JET_FEATURES]

        rest = system - momenta
        context = [log_gev(square) for p in (system, rest) for square in kinematics.squares(p)]
        context += [p[2] / p[3].clamp(min=1.0) for p in (system, rest)]
        features = torch.cat(
            [
                *(take(first.candidates[kind].features, flat) for kind, flat in nodes),
                take(jet_features, per_event(members)).flatten(0, 1),
                torch.stack(torch.broadcast_tensors(*context)),
            ]
        )
        onto = self.from_hidden(take_rows(first.hidden[self.kind], nodes[0][1]))
        view = activated(self.embed(features, onto=onto))
        hidden = self.hidden(view)

        if len(spare):
            flat = per_event(spare)
            extra = take(event.momenta, flat)
            bodies = [momenta, *(take(first.candidates[k].momenta, f) for k, f in nodes[1:])]
            masses = []
            for (kind, _), body in zip(nodes, bodies, strict=True):
                mass2, _ = kinematics.squares(body[:, None] + extra)
                masses += mass_features(mass2, topology.resonances[kind].mass)
            edges = tables.edge.flatten()[members[:, None] * tables.tokens + spare]
            features = torch.cat(
                [
                    torch.stack(masses),
                    take(event.pair[:_PAIR_FEATURES], per_event(edges)).flatten(0, 1),
                    take(jet_features, flat).expand(-1, -1, len(chosen), -1, -1),
                ]
            )
            messages = activated(added(self.spare_embed(features), self.to_spare(view)))
            hidden = added(hidden, self.from_spare(activated(self.spare_hidden(messages)).sum(0)))
        return activated(hidden).sum(0)


class SecondLook(nn.Module):
    def __init__(self, config: ModelConfig, topology: Topology) -> None:
        super().__init__()
        self.pattern = topology.patterns[0]
        self.views = nn.ModuleDict(
            {k: _RootView(config, topology, k) for k in dict.fromkeys(self.pattern)}
        )
        self.hidden = nn.Linear(config.second_look, config.second_look)
        self.from_event = nn.Linear(config.single, config.second_look, bias=False)
        self.out = zeroed(nn.Linear(config.second_look, 1))

    def forward(self, first: FirstLook, shortlist: Tensor, tables: Tables) -> Tensor:
        """Corrections [shortlist, batch] to the scores of assignments [roots, shortlist, batch]."""
        chosen = {
            kind: shortlist[self.pattern.index(kind) :][: self.pattern.count(kind)]
            for kind in self.views
        }
        momenta = {k: take(first.candidates[k].momenta, per_event(c)) for k, c in chosen.items()}
        system = torch.cat(list(momenta.values()), 1).sum(1, keepdim=True)
        used = torch.cat([tables.membership(k)[c] for k, c in chosen.items()]).sum(0)
        number = tables.jets - tables.size(self.pattern)
        spare = used[..., tables.first_jet :].topk(number, largest=False).indices + tables.first_jet
        spare = spare.permute(2, 0, 1)[:, None]
        views = [
            v(first, chosen[k], momenta[k], system, spare, tables) for k, v in self.views.items()
        ]
        hidden = added(self.hidden(sum(views[1:], views[0])), self.from_event(first.single.mean(0)))
        return soft_clamp(self.out(activated(hidden)).squeeze(-1), LARGEST_CORRECTION)
