"""Optimizer steps and checkpoints."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed

from pairton_hep.common.errors import PairtonError
from pairton_hep.model.weights import read_tensors, write_tensors
from pairton_hep.training.muon import Muon
from pairton_hep.training.objectives import Objective
from pairton_hep.training.plan import Progress
from pairton_hep.training.validation import Score

_WARM_UP, _COOL_DOWN = 0.02, 0.7  # shares of the run
_NARROWEST_FOR_MUON = 16


def _rate(fraction: float, end: float) -> float:
    """The learning rate relative to its peak, for a schedule that reaches zero at `end`."""
    return max(0.0, min(fraction / _WARM_UP, 1, (end - fraction) / _COOL_DOWN + 0.005))


class RunState:
    """All that changes during training. `identity` is what a checkpoint must match to resume."""

    def __init__(self, objective: Objective, checkpoint: Path, identity: dict[str, Any]) -> None:
        self.network, self.plan = objective.network, objective.plan
        self.checkpoint, self.identity = checkpoint, identity
        self._muon_end = 1 - objective.bias_only_share
        matrices: list[torch.Tensor] = []
        others: list[torch.Tensor] = []
        self._trained = [p for p in self.network.parameters() if p.requires_grad]
        for parameter in self._trained:
            hidden = parameter.ndim == 2 and min(parameter.shape) >= _NARROWEST_FOR_MUON
            (matrices if hidden and self.plan.optimizer == "muon" else others).append(parameter)
        self._muon = Muon(matrices, lr=0.0, dtype=getattr(torch, self.plan.precision))
        self._adamw = torch.optim.AdamW(others, 0.0, (0.9, 0.95), weight_decay=0.01, fused=True)
        self._create_optimizer_state()
        self.best = deepcopy(self.network.state_dict())
        self.progress = Progress()
        if checkpoint.exists():
            self._resume()
        if distributed.is_initialized():  # nobody writes a checkpoint until all have looked for one
            distributed.barrier()

    def _create_optimizer_state(self) -> None:
        """A step at a rate of zero makes the tensors that a checkpoint is copied into."""
        for parameter in self._trained:
            parameter.grad = torch.zeros_like(parameter)
        self._muon.step()
        self._adamw.step()

    def _tensors(self) -> dict[str, torch.Tensor]:
        states = [*self._muon.state.values(), *self._adamw.state.values()]
        optimizer = [tensor for state in states for tensor in state.values()]
        return (
            self.network.state_dict()
            | {f"best.{name}": tensor for name, tensor in self.best.items()}
            | {f"optimizer.{i}": tensor for i, tensor in enumerate(optimizer)}
        )

    def _resume(self) -> None:
        tensors, description, _ = read_tensors(self.checkpoint)
        stored = description.get("run", {})
        if differing := [key for key, value in self.identity.items() if stored.get(key) != value]:
            raise PairtonError(
                f"{self.checkpoint} is from another run, which differs in its {differing[0]}; "
                "repeat that run's command, or delete the checkpoint"
            )
        for name, tensor in self._tensors().items():
            tensor.copy_(tensors[name])
        self.progress = Progress(**description["progress"])

    def save(self) -> None:
        description = {"run": self.identity, "progress": asdict(self.progress)}
        write_tensors(self.checkpoint, self._tensors(), description, overwrite=True)

    def note(self, score: Score, validations: int) -> None:
        """Keep the weights if they have the lowest validation loss so far."""
        self.progress.validations = validations
        if score.loss < self.progress.best_loss:
            self.progress.best_loss, self.progress.best_step = score.loss, self.progress.step
            self.best = deepcopy(self.network.state_dict())

    def step(self, events: int, epochs: float, seconds: float) -> None:
        """Apply the gradients. Processes share their counts, so that all stop at the same step."""
        if distributed.is_initialized():
            counts = next(self.network.parameters()).new_tensor([events, epochs, seconds])
            distributed.all_reduce(counts)
            total, epochs, seconds = counts.tolist()
            events, seconds = round(total), seconds / distributed.get_world_size()
        progress = self.progress
        progress.step += 1
        progress.events += events
        progress.epochs += epochs
        progress.seconds += seconds
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0, foreach=True)
        for optimizer, end in ((self._adamw, 1.0), (self._muon, self._muon_end)):
            for group in optimizer.param_groups:
                group["lr"] = self.plan.rate * _rate(progress.fraction(self.plan), end)
            optimizer.step()
        self.network.zero_grad(set_to_none=False)
