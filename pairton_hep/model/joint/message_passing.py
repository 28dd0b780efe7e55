"""The joint method's trunk. Jets are [tokens, batch, width] and pairs [pairs, batch, width]."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pairton_hep.model.combinations import Tables
from pairton_hep.model.config import JointConfig, Operation
from pairton_hep.model.layers import Linear, activation, added, added_product, zeroed
from pairton_hep.model.paper import pairformer


def outer_sum(single: Tensor, tables: Tables, onto: Tensor) -> Tensor:
    """[pairs, batch, width]: add each pair's two jets to `onto`, which may be overwritten."""
    return added_product(onto.flatten(1), tables.ends, single.flatten(1)).view_as(onto)


class MessagePassing(nn.Module):
    """Message passing between jets and jet pairs. Each jet also sees the mean of all jets.

    It has no norm, gate or softmax, which on a CPU cost more than its small matrix products.
    """

    def __init__(self, config: JointConfig) -> None:
        super().__init__()
        self.activated = activation(config.activation)
        self.to_pair = Linear(config.single, config.pair, bias=False)
        self.pair_in = Linear(config.pair, config.pair)
        self.pair_out = zeroed(Linear(config.pair, config.pair, bias=False))
        self.single_in = Linear(config.single + config.pair, config.single)
        self.from_event = Linear(config.single, config.single, bias=False)
        self.single_out = zeroed(Linear(config.single, config.single, bias=False))

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> tuple[Tensor, Tensor]:
        message = self.activated(outer_sum(self.to_pair(single), tables, onto=self.pair_in(pair)))
        received = (tables.neighbours @ message.flatten(1)).unflatten(1, message.shape[1:])
        hidden = self.single_in(torch.cat([single, received], -1))
        hidden = self.activated(added(hidden, self.from_event(single.mean(0))))
        return added(self.single_out(hidden), single), added(self.pair_out(message), pair)


def _layer(name: Operation, config: JointConfig) -> nn.Module:
    match name:
        case "exchange":
            return MessagePassing(config)
        case "triangle_outgoing" | "triangle_incoming":
            return pairformer.TriangleMultiplication(config.pair, incoming="incoming" in name)
        case "triangle_starting" | "triangle_ending":
            return pairformer.TriangleAttention(config.pair, config.heads, ending="ending" in name)
        case "attention" | "biased_attention":
            bias = config.pair if name == "biased_attention" else None
            return pairformer.AttentionPairBias(config.single, bias, config.heads)
        case "pair_transition" | "single_transition":
            return pairformer.Transition(config.pair if "pair" in name else config.single)


class Trunk(nn.ModuleList):
    """Blocks of message passing. Stored weights may have the pairformer's operations instead."""

    def __init__(self, config: JointConfig) -> None:
        self.operations = config.operations * config.blocks
        super().__init__(_layer(name, config) for name in self.operations)

    def forward(self, single: Tensor, pair: Tensor, tables: Tables) -> tuple[Tensor, Tensor]:
        for name, layer in zip(self.operations, self, strict=True):
            if name == "exchange":
                single, pair = layer(single, pair, tables)
            elif name == "pair_transition":
                pair = pair + layer(pair)
            elif name == "single_transition":
                single = single + layer(single)
            elif name.startswith("triangle"):
                update = layer(pair[tables.edge])
                if tables.edges < tables.tokens**2:  # each pair is stored once
                    update = update + update.transpose(0, 1)
                pair = pair + update[tables.row, tables.column]
            else:
                single = single + layer(single, pair[tables.edge])
        return single, pair
