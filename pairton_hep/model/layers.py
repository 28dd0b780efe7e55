"""Small pieces that the trunk and the heads share."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from pairton_hep.model.config import Activation

L = TypeVar("L", bound=nn.Linear)
Then = Activation | Literal["sigmoid"]

shapes_repeat = ContextVar("shapes_repeat", default=False)
"""Whether the batch at hand is a full one, so that many others will have the same size."""
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_ONEDNN_NAMES: dict[Then | None, str] = {None: "none", "silu": "swish"}
_SMALL_PRODUCT = 2_000_000  # multiplications
_SMALL_TENSOR = 60_000  # below so many numbers, an operation costs less than calling it


def infers_on_cpu(x: Tensor) -> bool:
    """Whether operations on `x` run one by one on a CPU, with no gradient or graph to record."""
    # torch.compile can follow the first test, and would break its graph at the second.
    inferring = not torch.is_grad_enabled() and torch.is_inference_mode_enabled()
    return inferring and x.is_cpu and not torch.compiler.is_exporting()


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    then: Then | None = None,
    times: Tensor | None = None,
) -> Tensor:
    """A linear map of [..., batch, width], and either its activation or its product with `times`.

    oneDNN does both in one pass over the result.
    """
    assert then is None or times is None
    if (dtype := _onednn_type(x, weight)) is None:
        result = nn.functional.linear(x, weight, bias)
        result = _activated(then, result) if then else result
        return result if times is None else result * times
    x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    if times is not None:
        return torch.ops.mkldnn._linear_pointwise.binary(x, times, weight, bias, "mul")
    return torch.ops.mkldnn._linear_pointwise(
        x, weight, bias, _ONEDNN_NAMES.get(then, then), [], ""
    )


def _onednn_type(x: Tensor, weight: Tensor) -> torch.dtype | None:
    """The format in which oneDNN is to multiply these, if it is to.

    torch gives float32 products to MKL, which on AMD processors runs at half the speed of oneDNN.
    But oneDNN keeps half a megabyte for each shape that it has met. So it gets the full batches,
    whose shapes repeat, and MKL those that are left over. bfloat16 is oneDNN's in any case.
    """
    if not (_HAS_ONEDNN and infers_on_cpu(x)):
        return None
    if x.numel() * len(weight) <= _SMALL_PRODUCT or len(weight) == 1:
        return None
    if torch.is_autocast_enabled("cpu"):
        return torch.bfloat16 if torch.get_autocast_dtype("cpu") == torch.bfloat16 else None
    return torch.float32 if x.dtype == torch.float32 and shapes_repeat.get() else None


class Linear(nn.Linear):
    """A linear layer on [..., batch, width], and its activation if it has one."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, then: Then | None = None
    ) -> None:
        super().__init__(inputs, outputs, bias)
        self.then = then

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.then)


class Unembedding(nn.Linear):
    """A linear layer from [..., batch, width] to [features, ..., batch]."""

    def forward(self, x: Tensor) -> Tensor:
        result = linear(self.weight, x.flatten(0, -2))
        result = result if self.bias is None else added(result, self.bias[:, None])
        return result.unflatten(1, x.shape[:-1])


class RMSNorm(nn.RMSNorm):
    """RMSNorm in float32, whatever the precision of the other layers."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if torch.is_grad_enabled():
            return super().forward(x)
        # The same in two passes over x, where torch's takes four on a CPU.
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1]
        x = (x * (mean_square + torch.finfo(x.dtype).eps).rsqrt()).mul_(self.weight)
        # Each layer that takes this would otherwise convert it for itself.
        return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


class Embedding(nn.Linear):
    """A linear layer from [features, ...] to [..., width], with no copy for the transpose."""

    def forward(self, features: Tensor, onto: Tensor | None = None) -> Tensor:
        """With `onto` in place of the bias; that is overwritten when gradients are off."""
        flat, weight = features.flatten(1).T, self.weight.T
        if onto is not None:
            result = added_product(onto.flatten(0, -2), flat, weight)
        else:
            result = flat @ weight if self.bias is None else torch.addmm(self.bias, flat, weight)
        return result.unflatten(0, features.shape[1:])


def added_product(fresh: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """``fresh + left @ right``; it may overwrite `fresh`."""
    if infers_on_cpu(fresh) and not torch.is_autocast_enabled("cpu"):
        return fresh.addmm_(left, right)
    return torch.addmm(fresh, left, right)


def added(fresh: Tensor, term: Tensor) -> Tensor:
    """A sum; overwrites its first term when gradients are off."""
    return fresh + term if torch.is_grad_enabled() else fresh.add_(term)


def contract(first: Tensor, second: Tensor, axis: int) -> Tensor:
    """``(first * second).sum(axis)``. A CPU adds term by term, which stays in its cache."""
    if not infers_on_cpu(first) or first.numel() < _SMALL_TENSOR:
        return (first * second).sum(axis)
    (a, *other_a), (b, *other_b) = first.unbind(axis), second.unbind(axis)
    total = a * b
    if other_a:  # in one call, so that other threads are seldom kept waiting for Python
        torch._foreach_addcmul_([total] * len(other_a), other_a, other_b)
    return total


def activation(name: Activation) -> Callable[[Tensor], Tensor]:
    """``silu`` or ``hardswish``, as a function that overwrites its input when gradients are off."""
    return partial(_activated, name)


def _activated(name: Then, fresh: Tensor) -> Tensor:
    if name == "sigmoid":
        return fresh.sigmoid()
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
