"""Run a network on groups of events, in batches that suit the device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.inputs.events import Array
from pairton_hep.inputs.selection import Group
from pairton_hep.model.assignments import upload
from pairton_hep.model.layers import FAST_BATCHES
from pairton_hep.model.network import Answer, Network

T = TypeVar("T")
Assign = Callable[[Tensor, Tensor | None], Answer]
"""Like `Network.forward`: from a batch's inputs and large jets to its answer."""

# Numbers in the widest intermediate tensor of a batch. On a CPU, smaller batches spend their time
# in Python and larger ones fall out of the cache. A GPU needs thousands of events to stay busy.
_CPU_BATCH = 1_700_000
_GPU_BATCH = 250_000_000


def batches(groups: list[Group], network: Network, device: torch.device) -> list[Group]:
    budget, result = _CPU_BATCH if device.type == "cpu" else _GPU_BATCH, []
    for group in groups:
        size = max(1, budget // network.event_size(group.jets.shape[1]))
        if 2 * size > FAST_BATCHES:
            size = FAST_BATCHES * round(size / FAST_BATCHES)
        edges, rest = [*range(0, len(group), size), len(group)], len(group) % size
        if rest and rest % FAST_BATCHES == 0 and device.type == "cpu":
            edges.insert(-1, len(group) - 1)  # or `Linear` would prepare for a shape that is rare
        result += [group[start:stop] for start, stop in pairwise(edges)]
    return result


def run(
    assign: Assign, groups: list[Group], network: Network, device: torch.device
) -> list[tuple[Group, dict[str, Array]]]:
    """Each batch, with the fields of its answer as NumPy arrays.

    On a GPU all batches are queued, and the host waits once, at the end.
    """

    def queue(batch: Group) -> tuple[Group, dict[str, Tensor]]:
        large = None if batch.large_inputs is None else upload(batch.large_inputs, device)
        answer = vars(assign(upload(batch.inputs, device), large))
        return batch, {
            k: v.to("cpu", non_blocking=True) for k, v in answer.items() if v is not None
        }

    with torch.inference_mode():
        results = list(halving(queue, batches(groups, network, device)))
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return [(batch, {k: v.numpy() for k, v in answer.items()}) for batch, answer in results]


def halving(function: Callable[[Group], T], batches: Iterable[Group]) -> Iterator[T]:
    """Apply a function to each batch, or to its halves if the device is out of memory."""
    for batch in batches:
        try:
            result = [function(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise PairtonError(
                    f"the GPU has no memory to spare; use {option('device', 'cpu')}"
                ) from None
            result = []  # retry outside the handler, whose traceback still holds the tensors
        middle = len(batch) // 2
        yield from result or halving(function, [batch[:middle], batch[middle:]])
