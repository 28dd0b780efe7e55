"""The network that a run starts from."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from pairton_hep.common.errors import PairtonError
from pairton_hep.model.config import JointConfig, NetworkConfig
from pairton_hep.model.joint.boosted import forms
from pairton_hep.model.network import Network
from pairton_hep.model.search import largest_exact
from pairton_hep.model.weights import build_network, load_model
from pairton_hep.options import Decoder
from pairton_hep.topology import Topology

_SPARE_JETS = 4
_PER_TOPOLOGY = ("own_", "pattern_head.out", "embed_graphs", "edge_head.out", "calibration")


def fresh_network(config: NetworkConfig, topology: Topology, seed: int) -> Network:
    if config.max_jets < len(topology.slots):
        raise PairtonError(f"max_jets must be at least {len(topology.slots)} for {topology.name}")
    exact, slots = largest_exact(topology, config.max_jets), len(topology.slots)
    if isinstance(config, JointConfig) and config.searched_jets:
        config = config.updated(
            searched_jets=max(slots, min(exact, max(config.searched_jets, slots + 2)))
        )
    elif exact >= slots + _SPARE_JETS:  # then the beam is not worth its cost
        config = config.updated(max_jets=exact)
    torch.manual_seed(seed)
    return build_network(config, topology)


def with_config(network: Network, **changes: Any) -> Network:
    """The same weights under other settings. Layers that these add start untrained."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        changed = build_network(network.config.updated(**changes), network.topology)
    changed.load_state_dict(network.state_dict(), strict=False)
    return changed


def copy_of(
    model: str | Path, topology: Topology | None = None, decoder: Decoder | None = None
) -> Network:
    """A trained network to go on from.

    Given another topology, the trunk carries over, with all that belongs to like-named resonances.
    """
    trained = load_model(model, decoder).network
    if topology is None or topology == trained.topology:
        return deepcopy(trained).requires_grad_(True)
    config, before = trained.config, trained.topology
    same_decay = topology.nodes == before.nodes and _own_inputs(topology) == _own_inputs(before)
    if isinstance(config, JointConfig):
        same_forms = same_decay and forms(topology) == forms(before)
        config = config.updated(
            partial=config.partial and same_decay, large_jets=config.large_jets and same_forms
        )
    network = fresh_network(config, topology, seed=0)
    old, new = trained.state_dict(), network.state_dict()
    for name, tensor in old.items():
        carries_over = same_decay or not name.startswith(_PER_TOPOLOGY)
        if name == "embed_single.0.weight" and not same_decay:
            # Further inputs come last, and start with no effect.
            shared = tensor.shape[1] - trained.further_width
            new[name].zero_()[:, :shared] = tensor[:, :shared]
        elif carries_over and name in new and new[name].shape == tensor.shape:
            new[name].copy_(tensor)
    if network.decoder == "iterative":
        _copy_graphs(old, new, list(trained.topology.sizes), list(topology.sizes))
    return network


def _own_inputs(topology: Topology) -> tuple[tuple[str, ...], ...]:
    return topology.jet_inputs, topology.event_inputs


def _copy_graphs(
    old: dict[str, torch.Tensor], new: dict[str, torch.Tensor], had: list[str], has: list[str]
) -> None:
    """The paper's model has an output, and two embeddings, for the graph of each kind."""
    embeddings = [state["embed_graphs.weight"].unflatten(1, (2, -1)) for state in (old, new)]
    for kind in set(had) & set(has):
        before, after = had.index(kind), has.index(kind)
        embeddings[1][..., after] = embeddings[0][..., before]
        for name in ("edge_head.out.weight", "edge_head.out.bias"):
            new[name][after] = old[name][before]


def with_large_jet_head(network: Network, model: str | Path) -> Network:
    """Give a joint network the large-jet head of a model of another decay, to go on from.

    That head sees only jets and probabilities, so what it knows of tops and Ws carries over.
    """
    network, old = with_config(network, large_jets=True), load_model(model).network.state_dict()
    for name, tensor in network.state_dict().items():
        if name.startswith("large_jet_head") and name in old and old[name].shape == tensor.shape:
            tensor.copy_(old[name])
    return network
