"""The loss and the efficiency on held-out events, while training."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from pairton_hep.training.batches import Batch, in_batches
from pairton_hep.training.objectives import Objective


@dataclass(frozen=True)
class Score:
    loss: float
    """The method's own, per event."""
    efficiency: float
    """Among fully matched events that have the topology's number of b-tags."""


@torch.no_grad()
def validate(objective: Objective, groups: list[Batch]) -> Score:
    network = objective.network.eval()
    loss, events, right, matched = 0.0, 0, 0, 0
    for group in groups:
        usable = group[group.complete] if objective.matched_share == 1 else group
        for batch in in_batches(usable, network, objective.evaluation_batch):
            losses, jets = objective.validate(batch)
            loss, events = loss + losses.sum().item(), events + len(batch)
            if jets is not None:
                counted = batch.complete & batch.has_btags(network.topology)
                right += batch.judge(jets.cpu().numpy(), network.topology)[counted].all(1).sum()
                matched += counted.sum()
    network.train()
    return Score(loss / max(events, 1), float(right / max(matched, 1)))
