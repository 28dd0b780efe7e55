"""Small pieces that the trunk and the heads share."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Embedding(nn.Linear):
    """A linear layer from [features, ...] to [..., width], with no copy for the transpose."""

    def forward(self, features: Tensor, onto: Tensor | None = None) -> Tensor:
        flat = features.flatten(1).T
        start = self.bias if onto is None else onto.flatten(0, -2)
        return torch.addmm(start, flat, self.weight.T).unflatten(0, features.shape[1:])


def added(fresh: Tensor, term: Tensor) -> Tensor:
    """A sum that reuses a layer's output, unless autograd would have to copy it for that."""
    return fresh + term if torch.is_grad_enabled() else fresh.add_(term)


def activated(fresh: Tensor) -> Tensor:
    """Likewise, a SiLU."""
    return nn.functional.silu(fresh, inplace=not torch.is_grad_enabled())


def sum_rows(table: Tensor, index: Tensor) -> Tensor:
    """``table[index].sum(1)`` for a table [rows, ...], without the large intermediate."""
    if torch.compiler.is_exporting():  # ONNX has no such operation, and would loop over the rows
        return table[index].sum(1)
    return nn.functional.embedding_bag(index, table.flatten(1), mode="sum").unflatten(
        1, table.shape[1:]
    )


def per_event(index: Tensor) -> Tensor:
    """Turn positions [..., batch] along a tensor's [positions, batch] axes into flat ones."""
    batch = index.shape[-1]
    return index * batch + torch.arange(batch, device=index.device)


def take(features: Tensor, flat: Tensor) -> Tensor:
    """[features, positions, batch] at `per_event` positions: [features, ..., batch]."""
    source = features.flatten(1)
    return source.gather(1, flat.flatten().expand(len(source), -1)).unflatten(1, flat.shape)


def take_rows(hidden: Tensor, flat: Tensor) -> Tensor:
    """[positions, batch, width] at `per_event` positions: [..., batch, width]."""
    return hidden.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, flat.shape)


def zeroed(layer: nn.Linear) -> nn.Linear:
    """A layer that starts by adding nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    """In float32, whatever the precision of the layers."""
    return bound * torch.tanh(values.float() / bound)
