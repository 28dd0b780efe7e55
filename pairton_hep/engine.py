"""Run the network on groups of events: batches, threads and devices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import comb
from typing import TypeVar

import numpy as np
import torch

from pairton_hep.errors import PairtonError
from pairton_hep.events import Array
from pairton_hep.model import beam
from pairton_hep.model.joint import is_exact
from pairton_hep.model.network import Decoder, Network
from pairton_hep.parallel import ordered_map
from pairton_hep.selection import Group

T = TypeVar("T")
Result = tuple[Group, Array, Array]
"""A batch with what `Network.forward` gave for it."""

# Numbers in the widest intermediate tensor of a batch. On a CPU, smaller batches spend their time in
# Python and larger ones fall out of the cache. A GPU needs thousands of events to stay busy.
_CPU_BATCH = 1_500_000
_GPU_BATCH = 250_000_000


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise PairtonError(f"no device {name}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise PairtonError(f"torch sees no GPU {name}; use --device cpu, or install torch with CUDA")
    return torch.device(name)


def event_size(network: Network, jets: int) -> int:
    """Roughly, the numbers per event in the network's widest intermediate tensor."""
    config, topology = network.config, network.topology
    tables = network.tables(jets, torch.device("cpu"))
    candidates = max(comb(jets, size) * tables.ways(kind) for kind, size in topology.sizes.items())
    sizes = [candidates * config.candidate, config.shortlist * len(topology.roots) * config.second_look * 3]
    sizes.append(tables.tokens**2 * config.pair * (1 if config.operations == ("exchange",) else 8))
    sizes.append(10 * comb(jets, min(len(topology.slots), jets // 2)) if is_exact(tables) else beam.WIDTH * candidates)
    return max(sizes)


def _batches(groups: Iterable[Group], network: Network, budget: int) -> Iterator[Group]:
    for group in groups:
        count = -(-len(group) * event_size(network, group.jets.shape[1]) // budget)
        size = -(-len(group) // count)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def run_on_cpu(network: Network, groups: list[Group], decoder: Decoder, threads: int) -> Iterator[Result]:
    """Each thread takes whole batches: the tensors are too small to share among threads."""

    def run(batch: Group) -> Result:
        with torch.inference_mode():
            jets, probabilities = network(torch.from_numpy(np.ascontiguousarray(batch.inputs)), decoder)
        return batch, jets.numpy(), probabilities.numpy()

    callers = torch.get_num_threads()
    try:
        yield from ordered_map(run, _batches(groups, network, _CPU_BATCH), threads, lambda: torch.set_num_threads(1))
    finally:
        torch.set_num_threads(callers)


def run_on_gpu(network: Network, groups: list[Group], decoder: Decoder, device: torch.device) -> Iterator[Result]:
    """Queue every batch, with copies through pinned memory on a second stream, and wait once."""
    compute, upload = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def run(batch: Group) -> tuple[Group, torch.Tensor, torch.Tensor]:
        with torch.cuda.stream(upload):
            pinned = torch.from_numpy(np.ascontiguousarray(batch.inputs)).pin_memory()
            inputs = pinned.to(device, non_blocking=True)
        compute.wait_stream(upload)
        inputs.record_stream(compute)
        with torch.inference_mode():
            jets, probabilities = (t.to("cpu", non_blocking=True) for t in network(inputs, decoder))
        return batch, jets, probabilities

    queued = list(halving(run, _batches(groups, network, _GPU_BATCH)))
    compute.synchronize()
    for batch, jets, probabilities in queued:
        yield batch, jets.numpy(), probabilities.numpy()


def halving(run: Callable[[Group], T], batches: Iterable[Group]) -> Iterator[T]:
    """Run each batch, or its halves if the device is out of memory."""
    for batch in batches:
        try:
            result = [run(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise PairtonError("the GPU has no memory to spare; use --device cpu") from None
            result = []  # retry outside the handler, whose traceback still holds the tensors
        middle = len(batch) // 2
        yield from result or halving(run, [batch[:middle], batch[middle:]])
