"""The network that a run starts from."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path

import torch

from pairton_hep.errors import PairtonError
from pairton_hep.io.weights import load_model
from pairton_hep.model.config import ModelConfig
from pairton_hep.model.features import jet_features
from pairton_hep.model.joint import largest_exact
from pairton_hep.model.network import Network
from pairton_hep.topology import Topology

_SPARE_JETS = 4
_PER_TOPOLOGY = (
    "own_",
    "pattern_head.out",
    "embed_graphs",
    "edge_head.out",
    "edge_head.from_hints",
)


def fresh_network(config: ModelConfig, topology: Topology, seed: int) -> Network:
    if config.max_jets < len(topology.slots):
        raise PairtonError(f"max_jets must be at least {len(topology.slots)} for {topology.name}")
    exact = largest_exact(topology, config.max_jets)
    if exact >= len(topology.slots) + _SPARE_JETS:  # then the beam is not worth its cost
        config = config.updated(max_jets=exact)
    torch.manual_seed(seed)
    return Network(config, topology)


def copy_of(model: str | Path, topology: Topology | None = None) -> Network:
    """A trained network to go on from.

    Given another topology, the trunk and the heads of resonances with the same name carry over.
    """
    trained = load_model(model).network
    if topology is None or topology == trained.topology:
        return deepcopy(trained).requires_grad_(True)
    network = fresh_network(trained.config, topology, seed=0)
    new = network.state_dict()
    for name, tensor in trained.state_dict().items():
        if name == "embed_single.0.weight":  # further inputs come last, and start with no effect
            shared = jet_features(trained.config.paper_io)
            new[name].zero_()[:, :shared] = tensor[:, :shared]
        elif name in new and new[name].shape == tensor.shape and not name.startswith(_PER_TOPOLOGY):
            new[name].copy_(tensor)
    return network
