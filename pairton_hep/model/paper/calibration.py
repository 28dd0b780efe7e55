"""Probabilities for the candidates that the paper's decoder chose. This is not in the paper.

The pairformer is trained on fully matched events alone, and three quarters of real ones are not.
So its edge probabilities are too high as they stand. This small network turns them, with the
candidates' masses, into the chance of being right. It is fitted after training, on all selected
events, and has no say in what is chosen.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from pairton_hep.model import kinematics
from pairton_hep.model.combinations import Tables
from pairton_hep.model.kinematics import Kinematics, log_gev, mass_features
from pairton_hep.model.layers import identity, zeroed
from pairton_hep.topology import Topology

_RESONANCE_FEATURES, _EVENT_FEATURES, _WIDTH = 14, 4, 24


def resonance_features(
    member: Tensor, nominal_mass: float, first: Tensor, chosen_by: Tensor, event: Kinematics
) -> Tensor:
    """[batch, features] of one chosen resonance, whose tokens are 1 in `member` [tokens, batch].

    `first` and `chosen_by` are its graph's logits in the first pass and in the one that chose it,
    with the entries that were visible then at their known values.
    """
    off_diagonal = 1 - identity(member)[..., None]
    inside = member[:, None] * member[None, :] * off_diagonal
    leaving = member[:, None] * (1 - member[None, :])

    def mean_edge(logits: Tensor) -> Tensor:
        return (logits.clamp(-8, 8) * inside).sum((0, 1)) / inside.sum((0, 1)) / 3

    def weakest_edge(logits: Tensor) -> Tensor:
        return (logits.clamp(-8, 8) + 100 * (1 - inside)).amin((0, 1)) / 3

    mass2, pt2 = kinematics.squares((member * event.momenta).sum(1))
    pt, eta, _, mass, btag = event.jets
    features = [
        weakest_edge(first),
        mean_edge(first),
        (first.sigmoid() * leaving).sum((0, 1)),
        weakest_edge(chosen_by),
        *mass_features(mass2, nominal_mass),
        log_gev(pt2),
        (member * btag).sum(0),
        (log_gev(pt**2) + 100 * (1 - member)).amin(0) + 1,
        (log_gev(pt**2) * member).sum(0) / 2,
        (eta.abs() * member).amax(0) - 1,
        (5 * (mass / pt.clamp(min=1.0)).clamp(max=1) * member).sum(0) - 1,
        (event.d_r.view_as(inside).clamp(max=6) * inside).amax((0, 1)) - 2,
        (event.d_r.view_as(inside).clamp(max=3) + 100 * (1 - leaving)).amin((0, 1)).clamp(max=3)
        - 1,
    ]
    return torch.stack(features, -1)


def event_features(event: Kinematics, tables: Tables) -> Tensor:
    """[batch, features]"""
    btag = event.jets[4]
    mass2, pt2 = kinematics.squares(event.momenta.sum(1))
    extra_jets = torch.full_like(mass2, (tables.jets - len(tables.topology.slots)) ** 0.5)
    features = [extra_jets - 1, btag.sum(0).clamp(max=5) - 2, log_gev(mass2) - 2, log_gev(pt2) + 1]
    return torch.stack(features, -1)


class Calibration(nn.Module):
    """Each resonance sees itself, its parent or daughters, and the whole event.

    A top can only be right if its W is, and the event only if all are. So each probability is a
    factor times the smallest of those that it needs.
    """

    def __init__(self, topology: Topology) -> None:
        super().__init__()
        self.topology = topology
        self.embed = nn.ModuleDict(
            {k: nn.Linear(_RESONANCE_FEATURES, _WIDTH) for k in topology.sizes}
        )
        self.embed_event = nn.Linear(_EVENT_FEATURES, _WIDTH)
        self.hidden = nn.ModuleDict({k: nn.Linear(3 * _WIDTH, _WIDTH) for k in topology.sizes})
        self.out = nn.ModuleDict({k: zeroed(nn.Linear(_WIDTH, 1)) for k in topology.sizes})
        self.event_out = nn.Sequential(
            nn.Linear(2 * _WIDTH, _WIDTH), nn.SiLU(), zeroed(nn.Linear(_WIDTH, 1))
        )

    def forward(self, resonances: Tensor, event: Tensor) -> Tensor:
        """Log probabilities [batch, resonances + 1], from `features` [resonances, batch, -]."""
        nodes, silu = self.topology.with_jets, nn.functional.silu
        own = {
            i: silu(self.embed[n.kind](x))
            for (i, n), x in zip(nodes.items(), resonances, strict=True)
        }
        whole = silu(self.embed_event(event)) + torch.stack(list(own.values())).mean(0)
        hidden, log_prob = {}, dict[int, Tensor]()
        for position, node in reversed(nodes.items()):  # daughters first
            daughters = [i for i, other in nodes.items() if other.parent == position]
            relatives = daughters + ([] if node.parent is None else [node.parent])
            family = sum((own[i] for i in relatives), torch.zeros_like(whole))
            hidden[position] = silu(
                self.hidden[node.kind](torch.cat([own[position], family, whole], -1))
            )
            factor = logsigmoid(self.out[node.kind](hidden[position])[:, 0])
            log_prob[position] = factor + _smallest([log_prob[i] for i in daughters])
        roots = self.topology.roots
        summary = torch.cat([torch.stack([hidden[i] for i in roots]).mean(0), whole], -1)
        event_log_prob = logsigmoid(self.event_out(summary)[:, 0]) + _smallest(
            [log_prob[i] for i in roots]
        )
        return torch.stack([*(log_prob[i] for i in nodes), event_log_prob], 1)


def _smallest(log_probs: list[Tensor]) -> Tensor | float:
    return torch.stack(log_probs).amin(0) if log_probs else 0.0
