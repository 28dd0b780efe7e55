"""Run a network on groups of events, in batches that suit the device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import TypeVar

import torch
from torch import Tensor

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.common.parallel import stop_if_abandoned
from pairton_hep.inputs.events import Array
from pairton_hep.inputs.selection import Group
from pairton_hep.model.assignments import upload
from pairton_hep.model.layers import shapes_repeat
from pairton_hep.model.network import Answer, Network

T = TypeVar("T")
Assign = Callable[[Tensor, Tensor | None], Answer]
"""Like `Network.forward`: from a batch's inputs and large jets to its answer."""

# Numbers that a batch holds in memory at once. On a CPU, smaller batches spend their time in
# Python. A GPU needs thousands of events to stay busy.
_CPU_BATCH = 7_000_000
_GPU_BATCH = 750_000_000
_VECTOR = 16  # float32 numbers in a CPU's widest register


def _full_size(group: Group, network: Network, device: torch.device) -> int:
    budget = _CPU_BATCH if device.type == "cpu" else _GPU_BATCH
    size = max(1, budget // network.event_size(group.jets.shape[1]))
    return _VECTOR * round(size / _VECTOR) or size


def batches(groups: list[Group], network: Network, device: torch.device) -> list[Group]:
    result = []
    for group in groups:
        size = _full_size(group, network, device)
        result += [group[start : start + size] for start in range(0, len(group), size)]
    return result


def run(
    assign: Assign, groups: list[Group], network: Network, device: torch.device
) -> list[tuple[Group, dict[str, Array]]]:
    """Each batch, with the fields of its answer as NumPy arrays.

    On a GPU all batches are queued, and the host waits once, at the end.
    """

    def queue(batch: Group) -> tuple[Group, dict[str, Tensor]]:
        stop_if_abandoned()
        shapes_repeat.set(len(batch) == _full_size(batch, network, device))
        large = None if batch.large_inputs is None else upload(batch.large_inputs, device)
        answer = vars(assign(upload(batch.inputs, device), large))
        return batch, {
            k: v.to("cpu", non_blocking=True) for k, v in answer.items() if v is not None
        }

    with torch.inference_mode():
        results = copy_context().run(list, halving(queue, batches(groups, network, device)))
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
