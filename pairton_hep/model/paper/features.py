"""The paper's inputs (section III, Model Architecture). Features are stacked on the first axis."""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.kinematics import Kinematics, log_gev

JET_FEATURES = 6
PAIR_FEATURES = 4


def jet_features(event: Kinematics) -> Tensor:
    """[features, tokens, batch]: log E − 4.5, log pT − 4.5, η, cos φ, sin φ and the b-tag."""
    pt, eta, phi, _, btag = event.jets
    energy = event.momenta[3]
    return torch.stack([log_gev(energy**2), log_gev(pt**2), eta, phi.cos(), phi.sin(), btag])


def pair_features(event: Kinematics) -> Tensor:
    """[features, pairs, batch]: |Δη|, Δφ, ΔR and log m_ij − 4.5."""
    return torch.stack([event.d_eta.abs(), event.d_phi, event.d_r, log_gev(event.pair_mass2)])
