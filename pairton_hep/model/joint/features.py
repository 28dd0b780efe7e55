"""What the joint network sees of jets, pairs and candidates.

Features are stacked on the first axis, and scaled to be of order one. None changes under a rotation
about the beam, or under a reflection.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from pairton_hep.model import kinematics
from pairton_hep.model.combinations import Tables, links, parts
from pairton_hep.model.kinematics import Kinematics, log_gev, mass_pull, with_peak
from pairton_hep.topology import Topology

JET_FEATURES = 8
CONTEXT_FEATURES = 6
PAIR_FEATURES = 6
MASS_FEATURES = 2


@dataclass(frozen=True)
class Features:
    kinematics: Kinematics
    single: Tensor
    """[features, tokens, batch]"""
    pair: Tensor
    """[features, pairs, batch]"""


def moving_forward(jets: Tensor) -> Tensor:
    """Reflect the events whose total pz is negative, so that the sign of η has a fixed meaning."""
    pt, eta = jets[:2]
    sign = torch.where((pt * eta.sinh()).sum(0) < 0, -1.0, 1.0)
    return torch.cat([jets[:1], (eta * sign)[None], jets[2:]])


def tag_strength(btag: Tensor, b_ratio: Tensor, has_ratios: Tensor) -> Tensor:
    """1 for a tagged jet and 0 for another; with likelihood ratios, a like number in between."""
    return torch.lerp(btag, 1.2 * torch.sigmoid(0.8 * (b_ratio - 1.5)) - 0.1, has_ratios)


def jet_features(event: Kinematics) -> Tensor:
    """Of each jet, and of the event without it."""
    pt, eta, _, mass, btag = event.jets
    rest_mass2, rest_pt2 = kinematics.squares(event.total - event.momenta)
    return torch.stack(
        [
            1.5 * (log_gev(pt * pt) + 0.4),
            0.7 * eta,
            eta.abs() - 1,
            2 * btag - 0.5,
            (12 * mass / pt.clamp(min=1.0)).clamp(max=6.0) - 1.7,
            1.5 * (log_gev(mass * mass) + 2.4),
            log_gev(rest_pt2),
            2 * (log_gev(rest_mass2) - 2),
        ]
    )


def context_features(pt: Tensor, context: Tensor) -> Tensor:
    """A calibrated tagger's likelihood ratios and the jet cuts. All are 0 in the usual case."""
    b_ratio, spare_ratio, has_ratios, pt_min, eta_max = context
    cut = (pt_min.clamp(20, 50) / 25).log()
    return torch.stack(
        [
            b_ratio.clamp(-7, 7) / 2,
            spare_ratio.clamp(-4, 4),
            has_ratios,
            3 * cut,
            3 * cut * (pt_min / pt.clamp(min=1.0)).clamp(max=1),
            0.5 * (eta_max.clamp(2, 5) - 2.5),
        ]
    )


def pair_features(event: Kinematics, tables: Tables) -> Tensor:
    """Of each pair; none of them depends on the order of its two jets."""
    return torch.stack(
        [
            (event.d_r + 0.1).log() * 1.5 - 0.7,
            1.5 * log_gev(event.pair_mass2),
            log_gev(event.pair_pt2),
            event.d_eta.abs() - 1,
            event.d_phi.abs() - 1.6,
            tables.diagonal.expand_as(event.d_r),
        ]
    )


@dataclass(frozen=True)
class CandidateFeatures:
    """Of all candidates of one kind."""

    momenta: Tensor
    """[4, sets, batch]: candidates with the same set of jets have the same momentum."""
    features: Tensor
    """[features, candidates, batch]; the first is the pull of the mass."""


def candidate_width(topology: Topology, kind: str) -> int:
    return 3 + MASS_FEATURES * (1 + len(topology.daughters(kind))) + len(links(topology, kind))


def candidate_features(
    kind: str, event: Kinematics, daughters: dict[str, CandidateFeatures], tables: Tables
) -> CandidateFeatures:
    topology, nominal = tables.topology, tables.topology.resonances[kind].mass
    momenta = tables.set_membership(kind) @ event.momenta
    mass2, pt2 = kinematics.squares(momenta)
    # What is left of the event: with no extra jets, that is the other top.
    rest_mass2, _ = kinematics.squares(event.total - momenta)
    pull = mass_pull(mass2, nominal)
    of_sets = [*with_peak(pull), log_gev(pt2), momenta[2] / momenta[3], log_gev(rest_mass2) - 1]

    by_set = (len(pull), tables.ways(kind))
    features = [feature[:, None].expand(*by_set, -1) for feature in of_sets]
    for (name, _), index in zip(parts(topology, kind), tables.daughters(kind), strict=True):
        if name in daughters:  # the ratio of the two masses is free of the jet energy scale
            daughter = daughters[name].features[0].index_select(0, index).unflatten(0, by_set)
            features += with_peak(pull[:, None] - daughter)
    share = 4 / mass2.clamp(min=1.0)[:, None]  # Dalitz variables, which fix the decay angles
    features += [
        event.pair_mass2.index_select(0, pair).unflatten(0, by_set).mul_(share).sub_(1.5)
        for pair in tables.links(kind)
    ]
    return CandidateFeatures(momenta, torch.stack(features).flatten(1, 2))
