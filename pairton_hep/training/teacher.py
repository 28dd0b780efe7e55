"""Learn from a trained joint model. This is not in the paper.

The masked cross-entropy is smallest where the network predicts each edge's probability given the
visible ones. True labels are 0 or 1, and so a noisy estimate of that. A joint model can work the
probabilities out, which teaches as much in far fewer steps.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.assignments import descend, same_assignment
from pairton_hep.model.joint.network import JointNetwork
from pairton_hep.model.paper.graphs import MaskedGraphs, adjacency, by_kind

_ASSIGNMENTS = 40
_JITTER = (0.04, 0.02, 0.02, 0.08)  # of log pT, eta, phi and log mass


def jittered(inputs: Tensor) -> Tensor:
    """Move each jet a little. The teacher labels the moved event, so no pass repeats another."""
    noise = [width * torch.randn_like(inputs[0]) for width in _JITTER]
    pt, eta, phi, mass = inputs[:4]
    moved = [pt * noise[0].exp(), eta + noise[1], phi + noise[2], mass * noise[3].exp()]
    return torch.cat([torch.stack(moved), inputs[4:]])


@torch.no_grad()
def edge_probabilities(
    teacher: JointNetwork, inputs: Tensor, true: Tensor, graphs: MaskedGraphs
) -> Tensor:
    """[graphs, tokens, tokens, batch]: each edge's probability, given the visible ones.

    It sums over the best complete assignments, and over the `true` one, which is sure to agree with
    what is visible.
    """
    posterior = teacher.score(inputs).posterior
    tables = posterior.tables
    best = posterior.search.best(tables.topology.patterns[0], _ASSIGNMENTS)
    true = true[:, None]
    listed = torch.cat([best, true], 1)
    weights = posterior.probability(listed).double() + 1e-30
    weights[-1] *= ~same_assignment(best, true, tables).any(0)

    matrices = adjacency(by_kind(descend(listed, tables), tables.topology), tables)
    visible, shown = graphs.visible[..., None, :], graphs.adjacency[..., None, :]
    weights = weights * (((matrices - shown).abs() * visible).sum((0, 1, 2)) == 0)
    return (matrices * (weights / weights.sum(0)).float()).sum(-2).clamp(max=1)
