"""The pairformer of AlphaFold 3 (Abramson et al., Nature 630, 493 (2024)), with RMSNorm.

The algorithm numbers are those of AlphaFold 3's supplement. As there, ``s`` is the single
representation, [tokens, batch, width], and ``z`` the pair representation, [tokens, tokens, batch,
width]. Each operation returns an update, which `PairformerBlock` adds.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pairton_hep.model.config import PaperConfig
from pairton_hep.model.layers import Linear, RMSNorm, Unembedding, added, contract, linear, zeroed


def attend(qkv: Tensor, bias: Tensor | None, heads: int) -> Tensor:
    """Σ_k softmax_k(q_j · k_k / √c + bias_kj) v_k, as [tokens, ..., batch, width].

    `qkv` is [3 · width, tokens, ..., batch], and `bias` [heads, k, j, ..., batch]. torch's fused
    kernels are made for long sequences. On ten jets, plain products along the batch are four times
    as fast on a CPU, and on a GPU they do not limit the size of the batch.
    """
    q, k, v = qkv.float().unflatten(0, (3, heads, -1))
    products, scale = contract(q[:, :, None], k[:, :, :, None], 1), q.shape[1] ** -0.5
    logits = products * scale if bias is None else bias.float().add(products, alpha=scale)
    weights = logits.softmax(1)
    attended = contract(weights[:, None], v[:, :, :, None], 2).flatten(0, 1).to(qkv.dtype)
    return attended.flatten(1).T.contiguous().unflatten(0, qkv.shape[1:])


class TriangleMultiplication(nn.Module):
    """Algorithms 12 and 13: pair ij learns from the two other sides of each triangle ijk.

    It sums a_ik b_jk over k for outgoing edges, and a_kj b_ki for incoming ones.
    """

    def __init__(self, width: int, *, incoming: bool) -> None:
        super().__init__()
        self.incoming = incoming
        self.norm, self.out_norm = RMSNorm(width), RMSNorm(width)
        self.project = Linear(width, 4 * width, bias=False)
        self.gate = Linear(width, width, then="sigmoid")
        self.out = zeroed(Linear(width, width, bias=False))

    def forward(self, z: Tensor) -> Tensor:
        z = self.norm(z)
        to_a, to_b, gate_a, gate_b = self.project.weight.chunk(4)
        a = linear(z, to_a, times=linear(z, gate_a, then="sigmoid")).float()
        b = linear(z, to_b, times=linear(z, gate_b, then="sigmoid")).float()
        if self.incoming:
            product = contract(b[:, :, None], a[:, None, :], 0)
        else:
            product = contract(a[:, None, :], b[None, :, :], 2)
        return linear(self.out_norm(product), self.out.weight, times=self.gate(z))


class TriangleAttention(nn.Module):
    """Algorithms 14 and 15: pair ij attends to the pairs that share one of its jets.

    Around the starting node these are the pairs ik, with a bias from jk. Around the ending node
    they are the pairs kj, with a bias from ki.
    """

    def __init__(self, width: int, heads: int, *, ending: bool) -> None:
        super().__init__()
        self.heads, self.ending = heads, ending
        self.norm = RMSNorm(width)
        self.project = Unembedding(width, 3 * width, bias=False)
        self.bias = Unembedding(width, heads, bias=False)
        self.gate = Linear(width, width, then="sigmoid")
        self.out = zeroed(Linear(width, width, bias=False))

    def forward(self, z: Tensor) -> Tensor:
        z = self.norm(z if self.ending else z.transpose(0, 1).contiguous())
        attended = attend(self.project(z), self.bias(z)[..., None, :], self.heads)
        update = self.out(self.gate(z) * attended)
        return update if self.ending else update.transpose(0, 1)


class AttentionPairBias(nn.Module):
    """Algorithm 24: gated attention between jets, with a bias from their pair.

    With no `pair` width it is a plain transformer's attention.
    """

    def __init__(self, width: int, pair: int | None, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = RMSNorm(width)
        self.project = Unembedding(width, 3 * width)
        self.bias = None
        if pair:
            self.bias = nn.Sequential(RMSNorm(pair), Unembedding(pair, heads, bias=False))
        self.gate = Linear(width, width, then="sigmoid")
        self.out = zeroed(Linear(width, width, bias=False))

    def forward(self, s: Tensor, z: Tensor) -> Tensor:
        s = self.norm(s)
        bias = self.bias(z).transpose(1, 2) if self.bias else None
        return self.out(self.gate(s) * attend(self.project(s), bias, self.heads))


class Transition(nn.Module):
    """Algorithm 11: a SwiGLU layer on each pair, or on each jet."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = RMSNorm(width)
        self.project = Linear(width, 4 * width, bias=False)
        self.out = zeroed(Linear(2 * width, width, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        x, (to_gate, to_value) = self.norm(x), self.project.weight.chunk(2)
        return self.out(linear(x, to_value, times=linear(x, to_gate, then="silu")))


class PairUpdate(nn.Module):
    """The half of a pairformer block that a transformer lacks."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.outgoing = TriangleMultiplication(config.pair, incoming=False)
        self.incoming = TriangleMultiplication(config.pair, incoming=True)
        self.starting = TriangleAttention(config.pair, config.heads, ending=False)
        self.ending = TriangleAttention(config.pair, config.heads, ending=True)
        self.transition = Transition(config.pair)

    def _dropped(self, update: Tensor, axis: int) -> Tensor:
        """Dropout with one mask for all rows (axis 0) or for all columns (axis 1)."""
        if not (self.training and self.dropout):
            return update
        mask = nn.functional.dropout(torch.ones_like(update.narrow(axis, 0, 1)), self.dropout)
        return update * mask

    def forward(self, z: Tensor) -> Tensor:
        z = z + self._dropped(self.outgoing(z), 0)
        z = added(z, self._dropped(self.incoming(z), 0))
        z = added(z, self._dropped(self.starting(z), 0))
        z = added(z, self._dropped(self.ending(z), 1))
        return added(z, self.transition(z))


class PairformerBlock(nn.Module):
    """Algorithm 17. The paper's ablations leave out the update of the pairs, then their bias."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.pairs = PairUpdate(config) if config.architecture == "pairformer" else nn.Identity()
        bias = None if config.architecture == "transformer" else config.pair
        self.attention = AttentionPairBias(config.single, bias, config.heads)
        self.transition = Transition(config.single)

    def forward(self, s: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        z = self.pairs(z)
        s = s + self.attention(s, z)
        return s + self.transition(s), z
