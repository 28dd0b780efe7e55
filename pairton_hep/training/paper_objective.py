"""Train the paper's model: its masked cross-entropy alone, on fully matched events."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pairton_hep.model.assignments import Truth, descend, slot_table, upload
from pairton_hep.model.paper.graphs import Known, adjacency, by_kind
from pairton_hep.model.paper.loss import at_random_level, masked_cross_entropy, masking_levels
from pairton_hep.model.paper.network import PaperNetwork
from pairton_hep.training import teacher
from pairton_hep.training.batches import Batch
from pairton_hep.training.objectives import Objective
from pairton_hep.training.paper_calibration import calibrate
from pairton_hep.training.plan import Plan
from pairton_hep.training.replay import Replay


class PaperObjective(Objective):
    """Each event is masked at one random level, so a step takes one pass through the pairformer."""

    matched_share = 1.0
    network: PaperNetwork

    def __init__(self, network: PaperNetwork, plan: Plan, device: torch.device) -> None:
        super().__init__(network, plan, device)
        if device.type == "cpu":  # so that a batch stays in the cache
            self.largest_batch = 64 * 64 // min(network.config.pair, 64)
        if plan.compile:
            for block in network.blocks:
                block.compile(dynamic=True)
        network.calibration.requires_grad_(False)
        self._steps = network.steps[:1] if network.config.schedule == "one_shot" else network.steps

    def _upload(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The inputs, and the true assignment."""
        inputs = upload(batch.inputs, self.device)
        tables = self.network.tables_for(inputs)
        return inputs, Truth.of(batch.slots, tables).assignment(tables)

    def _reveals_own_choices(self) -> bool:
        return bool(self.plan.own_choices and torch.rand(()) < self.plan.own_choices)

    def forward(self, batch: Batch) -> Tensor:
        return self._loss(*self._upload(batch), own_choices=self._reveals_own_choices())

    def backward(self) -> Callable[[Batch], None]:
        if not (self.plan.compile and self.device.type == "cuda"):
            return super().backward()
        replay = Replay(lambda *batch, **how: self.add_gradients(self._loss(*batch, **how)))
        return lambda batch: replay(*self._upload(batch), own_choices=self._reveals_own_choices())

    def _loss(self, inputs: Tensor, assignment: Tensor, *, own_choices: bool) -> Tensor:
        inputs = _rotated(inputs)
        if self.teachers:
            inputs = teacher.jittered(inputs)
        event = self.network.embed(inputs, self.plan.precision)
        true = by_kind(descend(assignment, event.tables), self.network.topology)
        shown = _shuffled(true)
        if own_choices:
            with torch.no_grad():
                shown = self.network.decode(event).chosen
        graphs = at_random_level(masking_levels(shown, self._steps, event.tables))
        target = adjacency(true, event.tables)
        if self.teachers and self.teachers[0].searched(event.tables.jets) == event.tables.jets:
            taught = teacher.edge_probabilities(self.teachers[0], inputs, assignment, graphs)
            target = taught.lerp(target, self.plan.truth_share)
        logits = self.network.edge_logits(event, graphs)
        return masked_cross_entropy(logits, target, graphs.visible).sum()

    def validate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, assignment = self._upload(batch)
        event = self.network.embed(inputs, self.plan.precision)
        true = by_kind(descend(assignment, event.tables), self.network.topology)
        target, decoded = adjacency(true, event.tables), self.network.decode(event)
        masked, *later = masking_levels(true, self._steps, event.tables)
        losses = [masked_cross_entropy(decoded.logits[0], target, masked.visible)]
        for graphs in later:
            logits = self.network.edge_logits(event, graphs)
            losses.append(masked_cross_entropy(logits, target, graphs.visible))
        return torch.stack(losses).mean(0), slot_table(decoded.assignment, event.tables)

    def finish(self, held_out: list[Batch]) -> None:
        calibrate(self.network, held_out, self.plan.precision, self.evaluation_batch)


def _shuffled(assignment: Known) -> Known:
    """Like resonances in a random order, so that either W may be the first to be revealed."""
    shuffled = {}
    for kind, found in assignment.items():
        alike = torch.stack(found)
        shuffled[kind] = list(alike.gather(0, torch.rand_like(alike.float()).argsort(0)))
    return shuffled


def _rotated(inputs: Tensor) -> Tensor:
    """Rotate each event about the beam, and reflect it at random. The paper's inputs change."""
    angle, *flips = torch.rand(3, inputs.shape[-1], device=inputs.device)
    eta_sign, phi_sign = (torch.where(flip < 0.5, -1.0, 1.0) for flip in flips)
    phi = (inputs[2] * phi_sign + 2 * np.pi * angle) % (2 * np.pi) - np.pi
    return torch.cat([inputs[:1], (inputs[1] * eta_sign)[None], phi[None], inputs[3:]])
