"""Run a network on groups of events: batches and devices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import comb
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pairton_hep.errors import PairtonError
from pairton_hep.events import Array
from pairton_hep.model import beam
from pairton_hep.model.joint import is_exact
from pairton_hep.model.network import Network
from pairton_hep.selection import Group

T = TypeVar("T")
Assign = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Like `Network.forward`."""
Result = tuple[Group, Array, Array]
"""A batch, with the jets and the probabilities that it was given."""

# Numbers in the widest intermediate tensor of a batch. On a CPU, smaller batches spend their time
# in Python and larger ones fall out of the cache. A GPU needs thousands of events to stay busy.
_CPU_BATCH = 2_000_000
_GPU_BATCH = 250_000_000


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise PairtonError(f"no device {name}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise PairtonError(
            f"torch sees no GPU for {name}; use --device cpu, or install torch with CUDA"
        )
    return torch.device(name)


def event_size(network: Network, jets: int) -> int:
    """Roughly, the numbers per event in the network's widest intermediate tensor."""
    config, topology = network.config, network.topology
    tables = network.tables(jets, torch.device("cpu"))
    candidates = max(comb(jets, size) * tables.ways(kind) for kind, size in topology.sizes.items())
    sets = comb(jets, min(len(topology.slots), jets // 2))
    return max(
        candidates * config.candidate,
        3 * config.shortlist * len(topology.roots) * config.second_look,
        tables.tokens**2 * config.pair * (1 if config.operations == ("exchange",) else 8),
        10 * sets if is_exact(tables) else beam.WIDTH * candidates,
    )


def run(
    assign: Assign, groups: list[Group], network: Network, device: torch.device
) -> list[Result]:
    """Apply `assign` to every event, in batches that suit `network` on this device."""
    budget = _CPU_BATCH if device.type == "cpu" else _GPU_BATCH
    batches = []
    for group in groups:
        count = -(-len(group) * event_size(network, group.jets.shape[1]) // budget)
        size = -(-len(group) // count)
        batches += [group[start : start + size] for start in range(0, len(group), size)]
    with torch.inference_mode():
        if device.type == "cpu":
            results = [(batch, assign(_tensor(batch))) for batch in batches]
        else:
            results = _run_on_gpu(assign, batches, device)
    return [
        (batch, jets.numpy(), probabilities.numpy()) for batch, (jets, probabilities) in results
    ]


def _tensor(batch: Group) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(batch.inputs))


def _run_on_gpu(
    assign: Assign, batches: list[Group], device: torch.device
) -> list[tuple[Group, tuple[Tensor, Tensor]]]:
    """Queue every batch, with uploads from pinned memory on a second stream, and wait once."""
    compute, upload = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def queue(batch: Group) -> tuple[Group, tuple[Tensor, Tensor]]:
        with torch.cuda.stream(upload):
            inputs = _tensor(batch).pin_memory().to(device, non_blocking=True)
        compute.wait_stream(upload)
        inputs.record_stream(compute)
        jets, probabilities = (result.to("cpu", non_blocking=True) for result in assign(inputs))
        return batch, (jets, probabilities)

    results = list(halving(queue, batches))
    compute.synchronize()
    return results


def halving(function: Callable[[Group], T], batches: Iterable[Group]) -> Iterator[T]:
    """Apply a function to each batch, or to its halves if the device is out of memory."""
    for batch in batches:
        try:
            result = [function(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise PairtonError("the GPU has no memory to spare; use --device cpu") from None
            result = []  # retry outside the handler, whose traceback still holds the tensors
        middle = len(batch) // 2
        yield from result or halving(function, [batch[:middle], batch[middle:]])
