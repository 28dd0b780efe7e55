"""What the network sees of jets, pairs and candidates. Features are stacked on the first axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pairton_hep.model import kinematics
from pairton_hep.model.tables import Tables, links, parts
from pairton_hep.topology import Topology

FIXED_INPUTS = 5
"""pt, eta, phi, mass and the b-tag."""
PAIR_FEATURES = 6
PAPER_PAIR_FEATURES = 4
MASS_FEATURES = 2


@dataclass(frozen=True)
class Features:
    momenta: Tensor
    """[4, tokens, batch], mirrored if need be so that the event moves forward."""
    single: Tensor
    """[features, tokens, batch]"""
    pair: Tensor
    """[features, edges, batch]"""
    pair_mass2: Tensor
    """[edges, batch]"""


def jet_features(paper: bool) -> int:
    """How many of the single features are the same for every topology. They come first."""
    return 6 if paper else 8


def single_features(topology: Topology, paper: bool) -> int:
    own = len(topology.jet_inputs) + len(topology.event_inputs)
    return jet_features(paper) + len(topology.leptons) + own


def log_gev(square: Tensor) -> Tensor:
    """The logarithm of a momentum given as its square, of order one around 90 GeV."""
    return 0.5 * square.clamp(min=1.0).log() - 4.5


def event_features(inputs: Tensor, own: Tensor, tables: Tables, paper: bool) -> Features:
    """`inputs` is [`FIXED_INPUTS`, tokens, batch]; `own` holds the model's own, standardised."""
    pt, eta, phi, mass, btag = inputs
    momenta = torch.stack(kinematics.cartesian((pt, eta, phi, mass)))
    if not paper:
        forward = torch.where(momenta[2].sum(0) < 0, -1.0, 1.0)
        eta, momenta = eta * forward, torch.cat([momenta[:2], momenta[2:3] * forward, momenta[3:]])
    first, second = (inputs[:4].index_select(1, side) for side in (tables.row, tables.column))
    d_eta, d_phi, d_r = kinematics.separation(first, second)
    both = momenta.index_select(1, tables.row) + momenta.index_select(1, tables.column)
    mass2, pt2 = kinematics.squares(both)
    log_pt, log_e = log_gev(pt * pt), log_gev(momenta[3] * momenta[3])

    if paper:
        single = [log_e, log_pt, eta, phi.cos(), phi.sin(), btag]
        pair = [d_eta.abs(), d_phi, d_r, log_gev(mass2)]
    else:
        total = momenta.sum(1, keepdim=True)
        rest_mass2, rest_pt2 = kinematics.squares(total - momenta)
        single = [
            1.5 * (log_pt + 0.4),
            0.7 * eta,
            eta.abs() - 1,
            2 * btag - 0.5,
            (12 * mass / pt.clamp(min=1.0)).clamp(max=6.0) - 1.7,
            1.5 * (log_gev(mass * mass) + 2.4),
            log_gev(rest_pt2),
            2 * (log_gev(rest_mass2) - 2),
        ]
        pair = [
            (d_r + 0.1).log() * 1.5 - 0.7,
            1.5 * log_gev(mass2),
            log_gev(pt2),
            d_eta.abs() - 1,
            d_phi.abs() - 1.6,
            tables.diagonal.expand_as(d_r),
        ]
    position = torch.arange(tables.tokens, device=inputs.device)[:, None]
    single += [(position == i).to(pt.dtype).expand_as(pt) for i in range(tables.first_jet)]
    return Features(momenta, torch.cat([torch.stack(single), own]), torch.stack(pair), mass2)


def mass_features(mass2: Tensor, nominal: float) -> list[Tensor]:
    """The distance from a resonance's mass in units of a typical resolution, and a peak in it."""
    pull = 3 * mass2.clamp(min=1.0).log() - 6 * math.log(0.96 * nominal)
    return [0.5 * pull, 3 / (1 + pull * pull) - 1]


@dataclass(frozen=True)
class Candidates:
    momenta: Tensor
    """[4, candidates, batch]"""
    mass2: Tensor
    """[candidates, batch]"""
    features: Tensor
    """[features, candidates, batch]"""


def candidate_features(topology: Topology, kind: str) -> int:
    children = sum(name in topology.sizes for name, _ in parts(topology, kind))
    return 3 + MASS_FEATURES * (1 + children) + len(links(topology, kind))


def build_candidates(
    kind: str, event: Features, children: dict[str, Candidates], tables: Tables
) -> Candidates:
    topology = tables.topology
    momenta = tables.membership(kind) @ event.momenta
    mass2, pt2 = kinematics.squares(momenta)
    nominal = topology.resonances[kind].mass
    # What is left of the event: with no extra jets, that is the other top.
    rest_mass2, _ = kinematics.squares(event.momenta.sum(1, keepdim=True) - momenta)
    features = [
        *mass_features(mass2, nominal),
        log_gev(pt2),
        momenta[2] / momenta[3],
        log_gev(rest_mass2) - 1,
    ]
    for (name, _), index in zip(parts(topology, kind), tables.products(kind), strict=True):
        if name in children:  # the ratio of the masses is free of the jet energy scale
            ratio = (0.96 * topology.resonances[name].mass) ** 2 / children[name].mass2.clamp(
                min=1.0
            )
            features += mass_features(mass2 * ratio.index_select(0, index), nominal)
    share = 4 / mass2.clamp(min=1.0)  # Dalitz variables, which fix the decay angles
    features += [
        event.pair_mass2.index_select(0, edge) * share - 1.5 for edge in tables.links(kind)
    ]
    return Candidates(momenta, mass2, torch.stack(features))
