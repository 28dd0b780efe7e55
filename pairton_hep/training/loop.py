"""The training loop, on one process or under ``torchrun``."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed

from pairton_hep.engine import choose_device
from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.weights import save_model
from pairton_hep.model.features import FIXED_INPUTS
from pairton_hep.model.network import Network
from pairton_hep.training.batches import Batch, group, training_batches
from pairton_hep.training.losses import training_loss
from pairton_hep.training.plan import Plan, Progress
from pairton_hep.training.samples import Source, prepare
from pairton_hep.training.state import RunState
from pairton_hep.training.validation import Score, validate

_CHECKPOINT_SECONDS = 10.0
_VALIDATIONS = 8
_MOST_VALIDATION_BLOCKS = 50


Report = Callable[[Progress, Score | None], None]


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
        run = RunState(network.to(where).train(), plan, checkpoint_path(output), record)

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
                if progress.step and (time.monotonic() - saved > _CHECKPOINT_SECONDS or score):
                    run.save()
                    saved = time.monotonic()
            if fraction == 1:
                break
            batch, read = next(batches)
            (training_loss(network, batch, where, plan.precision, rng) / plan.batch_size).backward()
            clock, before = time.monotonic(), clock
            run.step(len(batch), read / epoch, clock - before)

    network.load_state_dict(run.best)
    if rank == 0:
        save_model(output, network, plan.selection, record | asdict(progress))
        run.checkpoint.unlink(missing_ok=True)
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
