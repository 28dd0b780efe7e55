"""The training loop, on one process or under ``torchrun``."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.selection import OWN_INPUTS
from pairton_hep.model.devices import choose_device, exact_float32, keep_freed_memory
from pairton_hep.model.joint.network import JointNetwork
from pairton_hep.model.network import Network
from pairton_hep.model.paper.network import PaperNetwork
from pairton_hep.model.weights import checksum_of, save_model
from pairton_hep.training.batches import Batch, by_multiplicity, representative, training_batches
from pairton_hep.training.joint_objective import JointObjective, LargeJetObjective
from pairton_hep.training.objectives import Objective
from pairton_hep.training.paper_objective import PaperObjective
from pairton_hep.training.plan import Plan, Progress
from pairton_hep.training.samples import Sample, Source, prepare
from pairton_hep.training.start import with_config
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
    overwrite: bool = False,
    report: Report = lambda progress, score: None,
) -> Progress:
    """Train, and write the weights that did best on validation, be they those that it started with.

    Without `validation` files, a part of each source is held out. If a checkpoint of the same run
    on the same data lies beside `output`, training goes on from there.
    """
    where, rank = _join_other_processes(choose_device(device))
    keep_freed_memory(megabytes=1024)
    with tempfile.TemporaryDirectory(prefix="pairton-") as scratch, exact_float32:
        read = partial(
            prepare, options=plan.inputs, topology=network.topology, folder=Path(scratch)
        )
        matched_only = isinstance(network, PaperNetwork)
        samples = read(sources, hold_out=not validation, matched_only=matched_only)
        checks = read([Source(path) for path in validation], hold_out=False)
        network = _fitted_to_samples(network, plan, samples)
        held_out = _held_out(samples, checks, network, plan)
        _standardise(network, held_out)
        identity = _identity(network, plan, samples, checks)
        objective = _objective(network.to(where).train(), plan, where)
        run = RunState(objective, checkpoint_path(output), identity)
        _take_steps(run, objective, samples, held_out, rank, report)

        network.load_state_dict(run.best)
        if rank == 0:
            with _uncompiled(plan):
                objective.finish(held_out)
            record = {
                "sources": [[Path(source.path).name, source.share] for source in sources],
                "plan": plan.model_dump(mode="json"),
            }
            _save(network, output, plan, record | asdict(run.progress), overwrite)
    return run.progress


def _fitted_to_samples(network: Network, plan: Plan, samples: list[Sample]) -> Network:
    """Note what the samples will teach a joint model, and add the layers for it."""
    if not isinstance(network, JointNetwork):
        if plan.inputs.fatjets or plan.inputs.tagger:
            raise PairtonError(
                f"{option('fatjets')} and {option('tagger')} are for the joint method"
            )
        return network
    if plan.own_choices or plan.compile:
        raise PairtonError(f"{option('compile', True)} is for {option('preset', 'paper')}")
    if plan.inputs.tagger and not network.config.context:
        return _fitted_to_samples(with_config(network, context=True), plan, samples)
    if not plan.inputs.fatjets:
        has_all = any(sample.has_all_events for sample in samples)
        return with_config(network, partial=True, context=True) if has_all else network
    if not any(resonance.large_jet for resonance in network.topology.resonances.values()):
        raise PairtonError(f"for {option('fatjets')}, give a resonance large_jet = true")
    if not network.config.partial:
        raise PairtonError(
            f"{option('fatjets')} goes on from a model that has seen events with few jets; train "
            "one on these files without it first, and give that with --from"
        )
    return with_config(network, large_jets=True)


def _objective(network: Network, plan: Plan, device: torch.device) -> Objective:
    if isinstance(network, PaperNetwork):
        return PaperObjective(network, plan, device)
    assert isinstance(network, JointNetwork)
    return (LargeJetObjective if plan.inputs.fatjets else JointObjective)(network, plan, device)


def _save(
    network: Network, output: Path, plan: Plan, record: dict[str, Any], overwrite: bool
) -> None:
    try:
        save_model(output, network, plan.selection, record, overwrite=overwrite)
    except PairtonError as error:
        raise PairtonError(
            f"{error.args[0]}. The run is safe in {checkpoint_path(output)}: mend this, and repeat "
            "the command"
        ) from None
    checkpoint_path(output).unlink(missing_ok=True)


def _uncompiled(plan: Plan) -> AbstractContextManager[Any]:
    """Compiling again for evaluation would take longer than it saves."""
    return torch.compiler.set_stance("force_eager") if plan.compile else nullcontext()


def _join_other_processes(device: torch.device) -> tuple[torch.device, int]:
    """Under torchrun: this process's own device, and its rank."""
    if "WORLD_SIZE" in os.environ and not distributed.is_initialized():
        if device.type == "cuda":
            device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, distributed.get_rank() if distributed.is_initialized() else 0


def _held_out(
    samples: list[Sample], checks: list[Sample], network: Network, plan: Plan
) -> list[Batch]:
    blocks = _MOST_VALIDATION_BLOCKS // max(len(checks), 1) + 1
    held = [(events, sample) for sample in checks for events in sample.as_simulated(blocks)]
    held = held or [(sample.held_out, sample) for sample in samples]
    events = Events.concatenate(
        [representative(*h, plan.selection, network.topology) for h in held]
    )
    if not (groups := by_multiplicity(events, plan.selection, network)):
        raise PairtonError("no validation event passes the selection; give more events")
    return groups


def _identity(
    network: Network, plan: Plan, samples: list[Sample], checks: list[Sample]
) -> dict[str, Any]:
    """What must be the same for a checkpoint to be resumed. Files count by their content."""
    shape = network.config.model_dump_json() + network.topology.model_dump_json()
    return {
        "options": plan.model_dump(mode="json"),
        "starting weights": checksum_of(shape, network.state_dict()),
        "training events": [[sample.checksum, sample.share] for sample in samples],
        "validation events": [sample.checksum for sample in checks],
    }


def _take_steps(
    run: RunState,
    objective: Objective,
    samples: list[Sample],
    held_out: list[Batch],
    rank: int,
    report: Report,
) -> None:
    plan, progress = objective.plan, run.progress
    rng = np.random.default_rng([plan.seed, rank, progress.step])
    torch.manual_seed(int(rng.integers(2**62)))
    parts = -(-plan.batch_size // objective.largest_batch)
    size = -(-plan.batch_size // parts)
    batches = training_batches(samples, objective.network, plan, size, objective.matched_share, rng)
    backward = _averaged(objective) if distributed.is_initialized() else objective.backward()

    epoch = sum(sample.share * sample.events for sample in samples)
    clock = saved = time.monotonic()
    while True:
        fraction, score = progress.fraction(plan), None
        if fraction * _VALIDATIONS >= progress.validations:
            with _uncompiled(plan):
                score = validate(objective, held_out)
            run.note(score, int(fraction * _VALIDATIONS) + 1)
        if rank == 0:
            report(progress, score)
            if progress.step and (score or time.monotonic() - saved > _CHECKPOINT_SECONDS):
                run.save()
                saved = time.monotonic()
        if fraction == 1:
            return
        events, read = _add_gradients(backward, islice(batches, parts))
        clock, before = time.monotonic(), clock
        run.step(events, read / epoch, clock - before)


def _averaged(objective: Objective) -> Callable[[Batch], None]:
    """Like `Objective.backward`, with the gradients averaged over all processes."""
    loss = torch.nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
    return lambda batch: objective.add_gradients(loss(batch))


def _add_gradients(
    backward: Callable[[Batch], None], batches: Iterator[tuple[Batch, float]]
) -> tuple[int, float]:
    """Return the number of events in the batches, and of those that were read to fill them."""
    events, read = 0, 0.0
    for batch, source_events in batches:
        backward(batch)
        events, read = events + len(batch), read + source_events
    return events, read


def _standardise(network: Network, groups: list[Batch]) -> None:
    """Centre and scale a model's own inputs, unless it was trained before."""
    if len(network.own_mean) and torch.all(network.own_scale == 1):
        first = len(network.topology.leptons)
        parts = [batch.inputs[OWN_INPUTS, first:] for batch in groups]
        own = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
        network.own_mean[:, 0, 0] = torch.from_numpy(own.mean(1))
        network.own_scale[:, 0, 0] = torch.from_numpy(np.where(own.std(1) > 0, own.std(1), 1))
