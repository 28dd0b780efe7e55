"""The trunk: a stack of operations on the single and the pair representation.

All but `Exchange` are those of AlphaFold 3's pairformer (Abramson et al., Nature 630, 493 (2024)),
with RMSNorm as in Pairton (Hermansen, Scheulen and Golling, arXiv:2608.14278).

Each operation maps (single [tokens, batch, width], pair [edges, batch, width]) to the same.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

from pairton_hep.model.config import ModelConfig, Operation
from pairton_hep.model.layers import activated, added, zeroed
from pairton_hep.model.tables import Tables

State = tuple[Tensor, Tensor]


class _Norm(nn.RMSNorm):
    """In float32, whatever the precision of the layers."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


class _Triangle(nn.Module):
    """An update of the pairs that works on their full square, or on its transpose."""

    def __init__(self, config: ModelConfig, transposed: bool) -> None:
        super().__init__()
        self.transposed, self.dropout = transposed, config.dropout
        self.norm = _Norm(config.pair)
        self.gate = nn.Linear(config.pair, config.pair)
        self.out = zeroed(nn.Linear(config.pair, config.pair, bias=False))

    def square(self, pair: Tensor, tables: Tables) -> Tensor:
        """[tokens, tokens, batch, width]"""
        return pair[tables.edge.T if self.transposed else tables.edge]

    def edges(self, square: Tensor, tables: Tables) -> Tensor:
        if self.training and self.dropout:  # one mask for all rows
            square = square * nn.functional.dropout(torch.ones_like(square[:1]), self.dropout)
        i, j = (tables.column, tables.row) if self.transposed else (tables.row, tables.column)
        return square[i, j] if tables.edges == tables.tokens**2 else square[i, j] + square[j, i]


class TriangleMultiplication(_Triangle):
    """Edge ij learns from the products of ik and jk (outgoing) or of ki and kj (incoming)."""

    def __init__(self, config: ModelConfig, incoming: bool) -> None:
        super().__init__(config, incoming)
        self.project = nn.Linear(config.pair, 4 * config.pair, bias=False)
        self.out_norm = _Norm(config.pair)

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        z = self.norm(pair)
        a, b = self.square(nn.functional.glu(self.project(z)), tables).chunk(2, -1)
        product = a[:, None, 0] * b[None, :, 0]
        for k in range(1, tables.tokens):  # faster than a product of many tiny matrices
            product.addcmul_(a[:, None, k], b[None, :, k])
        update = self.edges(self.out(self.out_norm(product)), tables)
        return single, pair + self.gate(z).sigmoid() * update


class TriangleAttention(_Triangle):
    """Edge ij attends to the edges ik, biased by jk (starting), or to kj, biased by ki (ending)."""

    def __init__(self, config: ModelConfig, ending: bool) -> None:
        super().__init__(config, ending)
        self.heads = config.heads
        self.project = nn.Linear(config.pair, 3 * config.pair, bias=False)
        self.bias = nn.Linear(config.pair, config.heads, bias=False)

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        z = self.square(self.norm(pair), tables)
        # [i, j, batch, 3, head, width] to 3 x [i, batch * head, j, width]
        q, k, v = (
            self.project(z)
            .unflatten(-1, (3, self.heads, -1))
            .permute(3, 0, 2, 4, 1, 5)
            .flatten(2, 3)
        )
        bias = self.bias(z).flatten(2).permute(2, 0, 1).contiguous()
        attended = (
            scaled_dot_product_attention(q, k, v, bias[None]).transpose(1, 2).reshape(z.shape)
        )
        return single, pair + self.edges(self.out(self.gate(z).sigmoid() * attended), tables)


class Attention(nn.Module):
    """Gated attention between tokens, biased by the pair representation or not."""

    def __init__(self, config: ModelConfig, biased: bool) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = _Norm(config.single)
        self.project = nn.Linear(config.single, 3 * config.single)
        self.gate = nn.Linear(config.single, config.single)
        self.out = zeroed(nn.Linear(config.single, config.single, bias=False))
        bias = nn.Sequential(_Norm(config.pair), nn.Linear(config.pair, config.heads, bias=False))
        self.bias = bias if biased else None

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        s = self.norm(single)
        q, k, v = self.project(s).unflatten(-1, (3, self.heads, -1)).permute(2, 1, 3, 0, 4)
        bias = self.bias(pair)[tables.edge].permute(2, 3, 0, 1) if self.bias else None
        attended = scaled_dot_product_attention(q, k, v, bias).permute(2, 0, 1, 3).flatten(2)
        return single + self.out(self.gate(s).sigmoid() * attended), pair


class Transition(nn.Module):
    """A SwiGLU layer on each pair, or on each token."""

    def __init__(self, config: ModelConfig, on_pairs: bool) -> None:
        super().__init__()
        self.on_pairs = on_pairs
        width = config.pair if on_pairs else config.single
        self.norm = _Norm(width)
        self.project = nn.Linear(width, 4 * width, bias=False)
        self.out = zeroed(nn.Linear(2 * width, width, bias=False))

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        gate, value = self.project(self.norm(pair if self.on_pairs else single)).chunk(2, -1)
        update = self.out(silu(gate) * value)
        return (single, pair + update) if self.on_pairs else (single + update, pair)


class Exchange(nn.Module):
    """Pairs hear from their two tokens; tokens hear from their pairs and from the whole event.

    It has no norm, gate or softmax, which on a CPU cost more than its small matrix products.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.to_pair = nn.Linear(config.single, config.pair, bias=False)
        self.pair_in = nn.Linear(config.pair, config.pair)
        self.pair_out = zeroed(nn.Linear(config.pair, config.pair, bias=False))
        self.single_in = nn.Linear(config.single + config.pair, config.single)
        self.from_event = nn.Linear(config.single, config.single, bias=False)
        self.single_out = zeroed(nn.Linear(config.single, config.single, bias=False))

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        message = activated(outer_sum(self.to_pair(single), tables).add_(self.pair_in(pair)))
        heard = (tables.neighbours @ message.flatten(1)).unflatten(1, message.shape[1:])
        hidden = self.single_in(torch.cat([single, heard / (tables.tokens - 1 or 1)], -1))
        hidden = activated(added(hidden, self.from_event(single.mean(0))))
        return added(self.single_out(hidden), single), added(self.pair_out(message), pair)


def outer_sum(single: Tensor, tables: Tables) -> Tensor:
    """[edges, batch, width]: the sum over each edge's two tokens."""
    return single.index_select(0, tables.row).add_(single.index_select(0, tables.column))


_OPERATIONS: dict[Operation, Callable[[ModelConfig], nn.Module]] = {
    "triangle_outgoing": lambda config: TriangleMultiplication(config, incoming=False),
    "triangle_incoming": lambda config: TriangleMultiplication(config, incoming=True),
    "triangle_starting": lambda config: TriangleAttention(config, ending=False),
    "triangle_ending": lambda config: TriangleAttention(config, ending=True),
    "pair_transition": lambda config: Transition(config, on_pairs=True),
    "attention": lambda config: Attention(config, biased=False),
    "biased_attention": lambda config: Attention(config, biased=True),
    "single_transition": lambda config: Transition(config, on_pairs=False),
    "exchange": Exchange,
}


class Pairformer(nn.ModuleList):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(_OPERATIONS[name](config) for name in config.operations * config.blocks)

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> State:
        for operation in self:
            single, pair = operation(single, pair, tables)
        return single, pair
