"""Steps and checkpoints."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed

from pairton_hep.errors import PairtonError
from pairton_hep.io.weights import read_tensors, write_tensors
from pairton_hep.model.network import Network
from pairton_hep.training.muon import Optimizer
from pairton_hep.training.plan import Plan, Progress
from pairton_hep.training.validation import Score

_WARM_UP, _COOL_DOWN = 0.02, 0.7  # shares of the run
# Muon's steps keep the probabilities a few percent too high, however small its rate. So it stops
# this much earlier, and AdamW settles the biases.
_SETTLE = 0.1


def _rate(fraction: float, end: float) -> float:
    """Relative to the highest, for a schedule that reaches zero at `end`."""
    return max(0.0, min(fraction / _WARM_UP, 1, (end - fraction) / _COOL_DOWN + 0.005))


class RunState:
    """All that changes during training, and its checkpoint."""

    def __init__(
        self, network: Network, plan: Plan, checkpoint: Path, record: dict[str, Any]
    ) -> None:
        self.network, self.plan, self.checkpoint = network, plan, checkpoint
        self.identity = record | {
            "network": [network.config.model_dump_json(), network.topology.model_dump_json()]
        }
        self.optimizer = Optimizer(network, muon=plan.optimizer == "muon")
        self.best = deepcopy(network.state_dict())
        self.progress = Progress()
        if checkpoint.exists():
            tensors, description, _ = read_tensors(checkpoint)
            if description.get("run") != self.identity:
                raise PairtonError(
                    f"{checkpoint} is from another run; repeat its command, or delete it"
                )
            for name, tensor in self._tensors().items():
                tensor.copy_(tensors[name])
            self.progress = Progress(**description["progress"])
        if distributed.is_initialized():  # nobody writes a checkpoint until all have looked for one
            distributed.barrier()

    def _tensors(self) -> dict[str, torch.Tensor]:
        best = {f"best.{name}": tensor for name, tensor in self.best.items()}
        return self.network.state_dict() | best | self.optimizer.state()

    def save(self) -> None:
        write_tensors(
            self.checkpoint,
            self._tensors(),
            {"run": self.identity, "progress": asdict(self.progress)},
        )

    def note(self, score: Score, validations: int) -> None:
        self.progress.validations = validations
        if score.loss < self.progress.best_loss:
            self.progress.best_loss, self.progress.best_step = score.loss, self.progress.step
            self.best = deepcopy(self.network.state_dict())

    def step(self, events: int, epochs: float, seconds: float) -> None:
        """Apply the gradients. Processes share their counts too, so that all stop at one step."""
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        if distributed.is_initialized():
            counts = gradients[0].new_tensor([events, epochs, seconds])
            flat = torch.cat([*(g.flatten() for g in gradients), counts])
            distributed.all_reduce(flat)
            for gradient, part in zip(
                gradients, flat.split([g.numel() for g in gradients] + [3]), strict=False
            ):
                gradient.copy_(part.view_as(gradient) / distributed.get_world_size())
            total, epochs, seconds = flat[-3:].tolist()
            events, seconds = round(total), seconds / distributed.get_world_size()
        progress, plan = self.progress, self.plan
        progress.step += 1
        progress.events += events
        progress.epochs += epochs
        progress.seconds += seconds
        fraction = progress.fraction(plan)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.optimizer.step(*(plan.rate * _rate(fraction, end) for end in (1, 1 - _SETTLE)))
        self.network.zero_grad(set_to_none=False)
