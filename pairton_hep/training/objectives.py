"""What differs between trainings: their events, their loss, and what is done at the end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.model.joint.network import JointNetwork
from pairton_hep.model.network import Network
from pairton_hep.model.weights import load_model
from pairton_hep.training.batches import Batch
from pairton_hep.training.plan import Plan


class Objective(nn.Module, ABC):
    """Called on a batch, it returns the summed loss."""

    matched_share: ClassVar[float | None]
    """The share of fully matched events in a training batch; None to leave it as it is."""
    bias_only_share: ClassVar[float] = 0.0
    """The last share of a run, in which Muon no longer moves the matrices."""
    largest_batch: int = 1 << 16
    """A step with more events adds up the gradients of several batches."""

    def __init__(self, network: Network, plan: Plan, device: torch.device) -> None:
        super().__init__()
        self.network, self.plan, self.device = network, plan, device
        # In a list, torch does not take the teacher for a part of this module.
        self.teachers = [_teacher(plan.teacher, network, device)] if plan.teacher else []

    @property
    def evaluation_batch(self) -> int:
        """Events at a time where there is no gradient. A GPU waits for each batch to be judged."""
        return min(512 if self.device.type == "cpu" else 4096, self.largest_batch)

    def add_gradients(self, loss: Tensor) -> None:
        """Of one batch's summed loss, as a share of the step's."""
        (loss / self.plan.batch_size).backward()

    def backward(self) -> Callable[[Batch], None]:
        """What adds a batch's gradients to the network's, where one process trains alone."""
        return lambda batch: self.add_gradients(self(batch))

    @abstractmethod
    def validate(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Each event's loss, and the jets [batch, slots] of its best complete assignment."""

    def finish(self, held_out: list[Batch]) -> None:
        """Whatever remains to do once the best weights are back in the network."""


def _teacher(name: str, student: Network, device: torch.device) -> JointNetwork:
    teacher = load_model(name, "joint", device).network
    assert isinstance(teacher, JointNetwork)
    same_inputs = len(teacher.own_mean) == len(student.own_mean)
    if teacher.topology.nodes != student.topology.nodes or not same_inputs:
        raise PairtonError(f"{option('teacher')} must be a model of the same decay and inputs")
    return teacher
