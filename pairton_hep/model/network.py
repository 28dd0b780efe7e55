"""What the networks of both methods have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from pairton_hep.inputs.selection import OWN_INPUTS
from pairton_hep.model.combinations import Pairs, Tables, memoized
from pairton_hep.model.config import NetworkConfig
from pairton_hep.options import Decoder, Precision
from pairton_hep.topology import Topology


@dataclass(frozen=True)
class Request:
    """What a caller asks of a network, beyond its best assignment."""

    precision: Precision = "float32"
    top_k: int = 0
    """The number of runners-up."""
    tagged_b: bool = False
    """Give b-quarks tagged jets only."""
    radius: float = 0.8
    """Of the large jets."""


@dataclass(frozen=True)
class Answer:
    """Jets are positions among an event's selected jets, or -1 for none."""

    jets: Tensor
    """[batch, slots]"""
    probabilities: Tensor
    """[batch, resonances with jets + 1]; the last is that all chosen resonances are right."""
    large_jets: Tensor | None = None
    """[batch, resonances with jets]: the large jet that stands for each."""
    runner_up_jets: Tensor | None = None
    """[batch, top_k, slots]"""
    runner_up_probabilities: Tensor | None = None
    """[batch, top_k]"""


def layers_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """The context for learned layers. Masses and sums of weights stay outside it, in float32."""
    if precision == "float32":
        return nullcontext()
    return torch.autocast(device.type, getattr(torch, precision))


class Network(nn.Module, ABC):
    """Assigns the jets of a batch. `inputs` are always [columns, tokens, batch]."""

    decoder: ClassVar[Decoder]
    """The method's name for users."""
    own_mean: Tensor
    own_scale: Tensor

    def __init__(self, config: NetworkConfig, topology: Topology, pairs: Pairs) -> None:
        super().__init__()
        self.config, self.topology, self._pairs = config, topology, pairs
        own = len(topology.jet_inputs) + len(topology.event_inputs)
        self.register_buffer("own_mean", torch.zeros(own, 1, 1))
        self.register_buffer("own_scale", torch.ones(own, 1, 1))

    @memoized
    def tables(self, jets: int, device: torch.device) -> Tables:
        return Tables(self.topology, jets, self._pairs, device)

    def tables_for(self, inputs: Tensor) -> Tables:
        return self.tables(inputs.shape[1] - len(self.topology.leptons), inputs.device)

    def further_features(self, inputs: Tensor) -> Tensor:
        """[features, tokens, batch]: a flag for each lepton, then the topology's own inputs."""
        position = torch.arange(inputs.shape[1], device=inputs.device)[:, None]
        flags = [
            (position == i).to(inputs.dtype).expand_as(inputs[:1])
            for i in range(len(self.topology.leptons))
        ]
        own = (inputs[OWN_INPUTS] - self.own_mean) / self.own_scale
        return torch.cat([*flags, own.clamp(-10, 10)])

    @property
    def further_width(self) -> int:
        """The number of `further_features`."""
        return len(self.topology.leptons) + len(self.own_mean)

    @abstractmethod
    def event_size(self, jets: int) -> int:
        """Roughly, the numbers per event that are in memory at once. It sizes batches."""

    @abstractmethod
    def forward(
        self, inputs: Tensor, large_jets: Tensor | None = None, request: Request | None = None
    ) -> Answer:
        """`inputs` and `large_jets` are those of a `selection.Group`."""
