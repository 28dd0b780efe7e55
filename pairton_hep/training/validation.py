"""A quick look at held-out events while training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from pairton_hep.model.network import Network
from pairton_hep.training.batches import Batch, batch_size
from pairton_hep.training.losses import Truth, joint_losses


@dataclass(frozen=True)
class Score:
    loss: float
    """Minus the log likelihood of the truth, per event."""
    efficiency: float
    """Of the joint decoder, among complete events with the topology's number of b-tags."""


@torch.no_grad()
def validate(network: Network, groups: dict[int, Batch], device: torch.device) -> Score:
    network.eval()
    loss, right, complete = 0.0, 0, 0
    for jets, events in groups.items():
        size = batch_size(network, jets, 512)
        for batch in (events[start : start + size] for start in range(0, len(events), size)):
            encoding = network.encode(batch.tensor(device))
            posterior, truth = network.posterior(encoding), Truth.of(batch, encoding.tables)
            loss += joint_losses(posterior, truth)[1].sum().item()
            true = torch.stack([truth.candidates[i] for i in network.topology.roots])
            best = posterior.best()
            kinds = np.array(network.topology.patterns[0])
            same = (true[:, None] == best).cpu().numpy() & (kinds[:, None] == kinds)[..., None]
            counted = batch.complete & (batch.inputs[4].sum(0) >= network.topology.min_btags)
            right += np.sum(same.any(1).all(0) & counted)
            complete += counted.sum()
    network.train()
    return Score(loss / max(sum(map(len, groups.values())), 1), float(right / max(complete, 1)))
