"""The training loop, on one process or under ``torchrun``."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as distributed
from pydantic import Field

from pairton_hep.engine import choose_device
from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.weights import load_model, read_tensors, save_model, write_tensors
from pairton_hep.layout import Columns
from pairton_hep.model.config import ModelConfig
from pairton_hep.model.features import FIXED_INPUTS, jet_features
from pairton_hep.model.network import Network
from pairton_hep.selection import Selection
from pairton_hep.settings import Settings
from pairton_hep.topology import Topology
from pairton_hep.training.batches import Batch, group, training_batches
from pairton_hep.training.losses import training_loss
from pairton_hep.training.muon import Optimizer
from pairton_hep.training.samples import Source, prepare
from pairton_hep.training.validation import Score, validate

_WARM_UP, _COOL_DOWN = 0.02, 0.7  # shares of the run
_CHECKPOINT_SECONDS = 10.0
_VALIDATIONS = 8
_PER_TOPOLOGY = (
    "own_",
    "pattern_head.out",
    "embed_graphs",
    "edge_head.out",
    "edge_head.from_hints",
)
_MOST_VALIDATION_BLOCKS = 50


class Plan(Settings):
    """How to train. The run ends at whichever of its limits comes first.

    Without `steps`, the other two default to 10 minutes and 30 epochs. A run that only `steps`
    limits is reproducible.
    """

    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, gt=0)
    epochs: float | None = Field(default=None, gt=0)
    batch_size: int = Field(default=256, gt=0)
    rate: float = Field(default=0.01, gt=0, allow_inf_nan=False)
    optimizer: Literal["muon", "adamw"] = "muon"
    vary: bool = False
    """Train for other tag rates, energy scales and jet cuts too."""
    seed: int = Field(default=0, ge=0)
    selection: Selection = Selection()
    tree: str | None = None
    columns: Columns = Columns()


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    epochs: float = 0.0
    events: int = 0
    validations: int = 0
    best_loss: float = float("inf")
    best_step: int = 0

    def fraction(self, plan: Plan) -> float:
        minutes, epochs = (np.inf, np.inf) if plan.steps else (10, 30)
        shares = (
            self.seconds / 60 / (plan.minutes or minutes),
            self.epochs / (plan.epochs or epochs),
            self.step / (plan.steps or np.inf),
        )
        return min(1.0, max(shares))


Report = Callable[[Progress, Score | None], None]


def fresh_network(config: ModelConfig, topology: Topology, seed: int) -> Network:
    if config.max_jets < len(topology.slots):
        raise PairtonError(f"max_jets must be at least {len(topology.slots)} for {topology.name}")
    torch.manual_seed(seed)
    return Network(config, topology)


def copy_of(model: str | Path, topology: Topology | None = None) -> Network:
    """A trained network to go on from.

    Given another topology, the trunk and the heads of resonances with the same name carry over.
    """
    trained = load_model(model).network
    if topology is None or topology == trained.topology:
        return deepcopy(trained).requires_grad_(True)
    network = fresh_network(trained.config, topology, seed=0)
    new = network.state_dict()
    for name, tensor in trained.state_dict().items():
        if name == "embed_single.0.weight":  # further inputs come last, and start with no effect
            shared = jet_features(trained.config.paper_io)
            new[name].zero_()[:, :shared] = tensor[:, :shared]
        elif name in new and new[name].shape == tensor.shape and not name.startswith(_PER_TOPOLOGY):
            new[name].copy_(tensor)
    return network


def checkpoint_path(output: Path) -> Path:
    return output.with_name(output.name + ".checkpoint")


def train(
    network: Network,
    sources: Sequence[Source],
    output: Path,
    plan: Plan,
    *,
    validation: Sequence[str | Path] = (),
    device: str = "auto",
    report: Report = lambda progress, score: None,
) -> Progress:
    """Train, and write the weights that did best on validation, be they those that it started with.

    Without `validation` files, a part of each source is held out. If a checkpoint of the same run
    lies beside `output`, training goes on from there.
    """
    where = choose_device(device)
    if "WORLD_SIZE" in os.environ and not distributed.is_initialized():
        if where.type == "cuda":
            where = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(where)
        distributed.init_process_group("nccl" if where.type == "cuda" else "gloo")
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    record = {
        "sources": [[Path(s.path).name, s.share] for s in sources],
        "plan": plan.model_dump(mode="json"),
    }

    with tempfile.TemporaryDirectory(prefix="pairton-") as scratch:
        reading = plan.tree, plan.columns, network.topology, Path(scratch)
        held = [
            events
            for sample in prepare([Source(path) for path in validation], *reading, hold_out=False)
            for events in sample.as_simulated(_MOST_VALIDATION_BLOCKS // len(validation) + 1)
        ]
        samples = prepare(sources, *reading, hold_out=not validation)
        held_out = group(
            Events.concatenate(held or [s.held_out for s in samples]), plan.selection, network
        )
        if not held_out:
            raise PairtonError("no validation event passes the selection; give more events")
        _standardise(network, held_out)
        run = _Run(network.to(where).train(), plan, checkpoint_path(output), record)

        rng = np.random.default_rng([plan.seed, rank, run.progress.step])
        torch.manual_seed(int(rng.integers(2**62)))
        batches = training_batches(
            samples, network, plan.selection, plan.batch_size, plan.vary, rng
        )
        epoch, progress = sum(sample.share * sample.events for sample in samples), run.progress
        clock = saved = time.monotonic()
        while True:
            fraction, score = progress.fraction(plan), None
            if fraction * _VALIDATIONS >= progress.validations:
                score = validate(network, held_out, where)
                run.note(score, int(fraction * _VALIDATIONS) + 1)
            if rank == 0:
                report(progress, score)
                if time.monotonic() - saved > _CHECKPOINT_SECONDS or score:
                    run.save()
                    saved = time.monotonic()
            if fraction == 1:
                break
            batch, read = next(batches)
            (training_loss(network, batch, where, rng) / plan.batch_size).backward()
            clock, before = time.monotonic(), clock
            run.step(len(batch), read / epoch, clock - before)

    network.load_state_dict(run.best)
    if rank == 0:
        save_model(output, network, plan.selection, record | asdict(progress))
        run.checkpoint.unlink()
    return progress


def _standardise(network: Network, groups: dict[int, Batch]) -> None:
    """Centre and scale a model's own inputs, unless it was trained before."""
    if len(network.own_mean) and torch.all(network.own_scale == 1):
        first = len(network.topology.leptons)
        own = np.concatenate(
            [
                b.inputs[FIXED_INPUTS:, first:].reshape(len(network.own_mean), -1)
                for b in groups.values()
            ],
            1,
        )
        network.own_mean[:, 0, 0] = torch.from_numpy(own.mean(1))
        network.own_scale[:, 0, 0] = torch.from_numpy(np.where(own.std(1) > 0, own.std(1), 1))


class _Run:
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
        self.optimizer.step(
            plan.rate * min(fraction / _WARM_UP, 1, (1 - fraction) / _COOL_DOWN + 0.005)
        )
        self.network.zero_grad(set_to_none=False)
