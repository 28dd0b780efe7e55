"""Small pieces that the trunk and the heads share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

L = TypeVar("L", bound=nn.Linear)


FAST_BATCHES = 16
"""`Linear` is fastest on a batch whose size is a multiple of this."""
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


class Linear(nn.Linear):
    """A linear layer on [..., batch, width].

    torch gives float32 products to MKL, which on AMD processors runs at half the speed of oneDNN.
    But oneDNN takes half a millisecond to prepare for each new shape. So it gets the full batches,
    whose shapes repeat, and MKL the odd ones that are left over.
    """

    def forward(self, x: Tensor) -> Tensor:
        if _HAS_ONEDNN and not torch.is_grad_enabled() and self._suits_onednn(x):
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return nn.functional.linear(x, self.weight, self.bias)

    def _suits_onednn(self, x: Tensor) -> bool:
        plain = torch.is_inference_mode_enabled() and x.is_cpu
        plain = plain and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        large = x.numel() * self.out_features > 2_000_000 and self.out_features > 1
        return plain and large and x.shape[-2] % FAST_BATCHES == 0


class RMSNorm(nn.RMSNorm):
    """RMSNorm in float32, whatever the precision of the other layers."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if torch.is_grad_enabled():
            return super().forward(x)
        # The same in two passes over x, where torch's takes four on a CPU.
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1]
        return (x * (mean_square + torch.finfo(x.dtype).eps).rsqrt()).mul_(self.weight)


class Embedding(nn.Linear):
    """A linear layer from [features, ...] to [..., width], with no copy for the transpose."""

    def forward(self, features: Tensor, onto: Tensor | None = None) -> Tensor:
        """With `onto` in place of the bias; that is overwritten when gradients are off."""
        flat, weight = features.flatten(1).T, self.weight.T
        if onto is None:
            result = flat @ weight if self.bias is None else torch.addmm(self.bias, flat, weight)
        elif torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not onto.is_cpu:
            result = torch.addmm(onto.flatten(0, -2), flat, weight)
        else:
            result = onto.flatten(0, -2).addmm_(flat, weight)
        return result.unflatten(0, features.shape[1:])


def added(fresh: Tensor, term: Tensor) -> Tensor:
    """A sum; overwrites its first term when gradients are off."""
    return fresh + term if torch.is_grad_enabled() else fresh.add_(term)


def activation(name: str) -> Callable[[Tensor], Tensor]:
    """``silu`` or ``hardswish``, as a function that overwrites its input when gradients are off."""
    return partial(_activated, name)


def _activated(name: str, fresh: Tensor) -> Tensor:
    return getattr(nn.functional, name)(fresh, inplace=not torch.is_grad_enabled())


def sum_rows(table: Tensor, index: Tensor) -> Tensor:
    """``table[index].sum(1)`` for a table [rows, ...], without the large intermediate."""
    if torch.compiler.is_exporting():  # ONNX has no such operation, and would loop over the rows
        return table[index].sum(1)
    return nn.functional.embedding_bag(index, table.flatten(1), mode="sum").unflatten(
        1, table.shape[1:]
    )


def per_event(index: Tensor, events: Tensor | None = None, batch: int | None = None) -> Tensor:
    """Turn positions [..., events] along a tensor's [positions, batch] axes into flat ones.

    `events` picks some of a `batch`; by default `index` has all of them.
    """
    if events is None or batch is None:
        batch = index.shape[-1]
        events = torch.arange(batch, device=index.device)
    return index * batch + events


def take(features: Tensor, flat: Tensor) -> Tensor:
    """[features, positions, batch] at `per_event` positions: [features, ..., batch]."""
    source = features.flatten(1)
    return source.gather(1, flat.flatten().expand(len(source), -1)).unflatten(1, flat.shape)


def take_rows(hidden: Tensor, flat: Tensor) -> Tensor:
    """[positions, batch, width] at `per_event` positions: [..., batch, width]."""
    return hidden.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, flat.shape)


def identity(like: Tensor) -> Tensor:
    """The unit matrix on the first axis of `like`. Older ONNX runtimes cannot run torch.eye."""
    index = torch.arange(len(like), device=like.device)
    return (index[:, None] == index).float()


def zeroed(layer: L) -> L:
    """A layer that starts by adding nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    """bound · tanh(values / bound), in float32. On a CPU the sigmoid is ten times faster."""
    return (values.float() * (2 / bound)).sigmoid() * (2 * bound) - bound
