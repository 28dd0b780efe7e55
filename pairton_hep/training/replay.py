"""Replay a training step on a GPU as a CUDA graph.

A step of the pairformer is a thousand or two small kernels, and Python starts them more slowly than
a GPU runs them. A graph starts them all at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class Replay:
    """Calls `step` on tensors, with options as keywords.

    The first call with given shapes and options runs as usual, and the second is recorded. So
    `step` must not read a tensor's values, and must write its results in place, as `backward` does
    with gradients that already exist.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._memory = step, torch.cuda.graph_pool_handle()
        self._met: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(self, *tensors: Tensor, **options: Hashable) -> None:
        key = (*(tensor.shape for tensor in tensors), *options.items())
        if key not in self._met:
            self._met.add(key)
            self._step(*tensors, **options)
            return
        if key not in self._recorded:
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            with torch.cuda.graph(graph, self._memory):
                self._step(*inputs, **options)
            self._recorded[key] = graph, inputs
        graph, inputs = self._recorded[key]
        for recorded, tensor in zip(inputs, tensors, strict=True):
            recorded.copy_(tensor)
        graph.replay()
