"""Fit the probabilities of a trained paper model, on events that it was not trained on."""

from __future__ import annotations

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from pairton_hep.model.assignments import slot_table, upload
from pairton_hep.model.paper.calibration import Calibration
from pairton_hep.model.paper.network import PaperNetwork
from pairton_hep.options import Precision
from pairton_hep.training.batches import Batch, in_batches

_PRIORS = (4.0, 12.0, 36.0)  # strengths of a Gaussian prior on the weights
_ITERATIONS = 150


@torch.inference_mode()
def _decode(network: PaperNetwork, batch: Batch, precision: Precision) -> tuple[Tensor, ...]:
    """The calibration's two inputs, and what came out right, [batch, resonances + 1]."""
    event = network.embed(upload(batch.inputs, network.own_mean.device), precision)
    decoded = network.decode(event)
    right = batch.judge(
        slot_table(decoded.assignment, event.tables).cpu().numpy(), network.topology
    )
    right = np.column_stack([right, right.all(1)]).astype(np.float32)
    resonances, whole = network.calibration_features(event, decoded)
    return resonances.transpose(0, 1).cpu(), whole.cpu(), torch.from_numpy(right)


def calibrate(
    network: PaperNetwork, groups: list[Batch], precision: Precision, batch_size: int
) -> None:
    """The fit runs on the CPU: it is small, and would wait for a GPU at each of its steps."""
    network.eval()
    batches = [batch for group in groups for batch in in_batches(group, network, batch_size)]
    parts = [_decode(network, batch, precision) for batch in batches]
    resonances, whole, right = (torch.cat(part) for part in zip(*parts, strict=True))
    model = deepcopy(network.calibration).cpu()
    fit_calibration(model, resonances.transpose(0, 1).contiguous(), whole, right)
    network.calibration.load_state_dict(model.state_dict())


def fit_calibration(model: Calibration, resonances: Tensor, whole: Tensor, right: Tensor) -> None:
    """Small samples need a strong prior, which is chosen by leaving out a fifth of the events."""
    left_out = torch.arange(len(right)) % 5 == 4
    start = deepcopy(model.state_dict())

    def cross_entropy(rows: Tensor) -> Tensor:
        prob = model(resonances[:, rows], whole[rows]).exp().clamp(1e-6, 1 - 1e-6)
        return torch.nn.functional.binary_cross_entropy(prob, right[rows], reduction="sum")

    def fit(prior: float, rows: Tensor) -> float:
        """Returns the loss on the events that are left out."""
        model.load_state_dict(start)
        weights = [p for p in model.requires_grad_(True).parameters() if p.ndim == 2]
        optimizer = torch.optim.LBFGS(
            model.parameters(), max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            penalty = prior * sum(weight.square().sum() for weight in weights)
            total = (cross_entropy(rows) + penalty) / len(right)
            total.backward()
            return total

        optimizer.step(loss)
        return cross_entropy(left_out).item()

    fit(min(_PRIORS, key=lambda prior: fit(prior, ~left_out)), torch.ones_like(left_out))
