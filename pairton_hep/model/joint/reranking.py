"""Rerank the best few assignments.

A candidate's score cannot know which jets are left over. An assignment does, so this head can ask
what the first cannot: would a spare jet, radiated by one of the quarks, complete a light top or W?
It is wide, and sees only a few assignments of the events whose winner is in doubt.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from pairton_hep.model import kinematics
from pairton_hep.model.assignments import of_kind
from pairton_hep.model.combinations import Tables, parts
from pairton_hep.model.config import JointConfig
from pairton_hep.model.joint.features import (
    MASS_FEATURES,
    CandidateFeatures,
    Features,
    candidate_width,
)
from pairton_hep.model.joint.posterior import Posterior
from pairton_hep.model.joint.scores import CandidateStates
from pairton_hep.model.kinematics import log_gev, mass_features
from pairton_hep.model.layers import (
    Embedding,
    Linear,
    activation,
    added,
    infers_on_cpu,
    per_event,
    shapes_repeat,
    soft_clamp,
    take,
    zeroed,
)
from pairton_hep.model.network import layers_in
from pairton_hep.options import Precision
from pairton_hep.topology import Topology

LARGEST_CORRECTION = 6.0
_PADDING = 128
_PAIR_FEATURES = 2  # the first two: distance and mass
_JET_FEATURES = 5  # the first five: those of the jet alone
_SYSTEM_FEATURES = 6


@dataclass(frozen=True)
class FirstPass:
    """What the first pass has worked out."""

    features: Features
    whole: Tensor
    """[batch, width]: the trunk's mean over jets."""
    candidates: dict[str, CandidateFeatures]
    states: dict[str, CandidateStates]

    def momenta(
        self, kind: str, chosen: Tensor, flat: Callable[[Tensor], Tensor], tables: Tables
    ) -> Tensor:
        """[4, ..., events] for candidates [..., events]."""
        return take(self.candidates[kind].momenta, flat(chosen // tables.ways(kind)))


class _ResonanceView(nn.Module):
    """One resonance of the final state, seen beside the rest of its assignment."""

    def __init__(self, config: JointConfig, topology: Topology, kind: str) -> None:
        super().__init__()
        self.activated = activation(config.activation)
        self.kind, width = kind, config.second_look
        node = topology.nodes[topology.kinds[kind][0]]
        members = len(node.slots) + len(node.leptons)
        self.daughters_at = [
            (name, position)
            for position, (name, _) in enumerate(parts(topology, kind))
            if name in topology.sizes
        ]
        own = sum(candidate_width(topology, k) for k in (kind, *(k for k, _ in self.daughters_at)))
        self.from_hidden = Linear(config.candidate, width)
        self.unknown_mass = topology.resonances[kind].mass_range is not None
        own += _SYSTEM_FEATURES + self.unknown_mass * MASS_FEATURES
        self.embed = Embedding(own + members * _JET_FEATURES, width, bias=False)
        spare = (
            MASS_FEATURES * (1 + len(self.daughters_at)) + members * _PAIR_FEATURES + _JET_FEATURES
        )
        self.spare_embed = Embedding(spare, width // 2)
        self.to_spare = Linear(width, width // 2, bias=False)
        self.spare_hidden = Linear(width // 2, width // 2, then=config.activation)
        self.from_spare = Linear(width // 2, width, bias=False)
        self.hidden = Linear(width, width)

    def forward(
        self,
        first: FirstPass,
        chosen: Tensor,
        momenta: Tensor,
        system: Tensor,
        spare: Tensor,
        flat: Callable[[Tensor], Tensor],
        tables: Tables,
    ) -> Tensor:
        """[shortlist, batch, width], summed over the roots of this kind.

        `chosen` is [roots, shortlist, batch], `momenta` [4, roots, shortlist, batch], `system`
        [4, 1, shortlist, batch], and `spare` [spare jets, 1, shortlist, batch] holds tokens. `flat`
        gives positions within the first pass's tensors.
        """
        event, topology = first.features, tables.topology
        nodes = [(self.kind, chosen)]
        nodes += [(kind, tables.daughters(self.kind)[i][chosen]) for kind, i in self.daughters_at]
        of_nodes = [take(first.candidates[kind].features, flat(c)) for kind, c in nodes]
        members = tables.members(self.kind).T[:, chosen]
        jet_features = event.single[:_JET_FEATURES]

        rest = system - momenta
        context = [log_gev(square) for p in (system, rest) for square in kinematics.squares(p)]
        context += [p[2] / p[3].clamp(min=1.0) for p in (system, rest)]
        if self.unknown_mass:  # all that is known is that like resonances weigh the same
            mass2 = kinematics.squares(momenta)[0].clamp(min=1.0)
            ratio = (mass2 / mass2.log().mean(0).exp()) ** 2
            context += mass_features(ratio * 96.0**2, 100.0)
        features = torch.cat(
            [
                *of_nodes,
                take(jet_features, flat(members)).flatten(0, 1),
                torch.stack(torch.broadcast_tensors(*context)),
            ]
        )
        onto = self.from_hidden(first.states[self.kind].of_chosen(chosen, of_nodes[0], flat))
        view = self.activated(self.embed(features, onto=onto))
        hidden = self.hidden(view)

        if len(spare):
            spare_at = flat(spare)
            extra = take(event.kinematics.momenta, spare_at)
            bodies = [momenta, *(first.momenta(kind, c, flat, tables) for kind, c in nodes[1:])]
            masses = []
            for (kind, _), body in zip(nodes, bodies, strict=True):
                mass2, _ = kinematics.squares(body[:, None] + extra)
                masses += mass_features(mass2, topology.resonances[kind].mass)
            edges = tables.edge.flatten()[members[:, None] * tables.tokens + spare]
            features = torch.cat(
                [
                    torch.stack(masses),
                    take(event.pair[:_PAIR_FEATURES], flat(edges)).flatten(0, 1),
                    take(jet_features, spare_at).expand(-1, -1, len(chosen), -1, -1),
                ]
            )
            messages = self.activated(added(self.spare_embed(features), self.to_spare(view)))
            hidden = added(hidden, self.from_spare(self.spare_hidden(messages).sum(0)))
        return self.activated(hidden).sum(0)


class Reranker(nn.Module):
    def __init__(self, config: JointConfig, topology: Topology) -> None:
        super().__init__()
        self.activated = activation(config.activation)
        self.config, self.pattern = config, topology.patterns[0]
        self.views = nn.ModuleDict(
            {kind: _ResonanceView(config, topology, kind) for kind in dict.fromkeys(self.pattern)}
        )
        self.hidden = Linear(config.second_look, config.second_look)
        self.from_event = Linear(config.single, config.second_look, bias=False)
        self.out = zeroed(Linear(config.second_look, 1))

    def forward(self, first: FirstPass, posterior: Posterior, precision: Precision) -> Tensor:
        """Corrections [shortlist, batch] to the scores of the posterior's shortlist."""
        shortlist, tables = posterior.shortlist, posterior.tables
        assert shortlist is not None
        weights, batch = posterior.listed_weights[0], shortlist.shape[-1]
        events, in_doubt = torch.arange(batch, device=tables.device), None
        if self.config.rerank_above and not self.training:
            in_doubt = weights[1:2].sum(0) > self.config.rerank_above * posterior.first_total
        # Picking events would make a GPU wait for their number, and cannot be exported.
        picking = in_doubt is not None and infers_on_cpu(events)
        if in_doubt is not None and picking:
            events = events[in_doubt]
            if not len(events):
                return torch.zeros_like(weights)
            if shapes_repeat.get():  # pad, so that they do here too
                events = torch.cat([events, events[:1].expand(-len(events) % _PADDING)])
            shortlist = shortlist[..., events]
        with layers_in(precision, tables.device):
            found = self._corrections(first, shortlist, events, batch, tables)
        corrections = torch.zeros_like(weights).index_copy_(1, events, found) if picking else found
        if self.config.redistribute:
            share = posterior.first_score(posterior.shortlist).softmax(0)  # type: ignore[arg-type]
            corrections = corrections - (share * corrections.exp()).sum(0).log()
        return corrections if in_doubt is None else corrections * in_doubt

    def _corrections(
        self, first: FirstPass, shortlist: Tensor, events: Tensor, batch: int, tables: Tables
    ) -> Tensor:
        flat = partial(per_event, events=events, batch=batch)
        chosen = {kind: of_kind(shortlist, kind, tables) for kind in self.views}
        momenta = {k: first.momenta(k, c, flat, tables) for k, c in chosen.items()}
        system = torch.cat(list(momenta.values()), 1).sum(1, keepdim=True)
        spare = _spare_jets(chosen, tables)
        views = [
            view(first, chosen[kind], momenta[kind], system, spare, flat, tables)
            for kind, view in self.views.items()
        ]
        whole = self.from_event(first.whole.index_select(0, events))
        hidden = added(self.hidden(sum(views[1:], views[0])), whole)
        return soft_clamp(self.out(self.activated(hidden)).squeeze(-1), LARGEST_CORRECTION)


def _spare_jets(chosen: dict[str, Tensor], tables: Tables) -> Tensor:
    """[spare jets, 1, shortlist, batch]: the tokens that each assignment leaves over."""
    number, some = tables.jets - len(tables.topology.slots), next(iter(chosen.values()))
    if not number:
        return some[None, :1][:0]
    bits = torch.cat([tables.candidate_bits(k)[:, 0][c] for k, c in chosen.items()]).sum(0)
    return tables.left_over()[:, bits][:, None]
