"""The export's check of itself."""

from __future__ import annotations

import numpy as np
import onnxruntime
import torch

from pairton_hep import engine
from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS, Array, Events, own_input
from pairton_hep.model.network import Network
from pairton_hep.reconstruct import Pairton
from pairton_hep.selection import select

_CHECKED_PER_SIZE = 40


def random_events(network: Network, max_jets: int) -> tuple[Events, dict[str, Array]]:
    """Unsorted events of every multiplicity, as `Events` and as the graph's inputs."""
    topology, rng = network.topology, np.random.default_rng(0)
    counts = np.repeat(np.arange(max_jets + 3), _CHECKED_PER_SIZE)
    shape = (len(counts), counts.max())
    pt = 22 + rng.exponential(50, shape)
    values = (
        pt,
        rng.normal(0, 1, shape),
        rng.uniform(-np.pi, np.pi, shape),
        pt * rng.uniform(0.05, 0.2, shape),
    )
    jets: dict[str, Array] = dict(zip(KINEMATICS, values, strict=True)) | {
        "btag": rng.random(shape) < 0.25
    }
    jets |= {own_input(name): rng.random(shape) for name in topology.jet_inputs}
    real = np.arange(shape[1]) < counts[:, None]
    columns: dict[str, Array] = {
        own_input(name): rng.random(len(counts)) for name in topology.event_inputs
    }
    feed = {
        k.replace(":", "_"): v.astype(np.float32)
        for k, v in ({k: v * real for k, v in jets.items()} | columns).items()
    }
    if topology.leptons:  # far forward, where it is near no jet
        columns |= {
            "n_leptons": np.ones(len(counts)),
            "lepton_pt": pt[:, 0],
            "lepton_eta": np.full(len(counts), 4.0),
        }
        columns |= {
            "lepton_phi": jets["phi"][:, 0],
            "met_pt": pt[:, 1],
            "met_phi": jets["phi"][:, 2],
        }
        feed["leptons"] = np.ones((len(counts), len(topology.leptons), 3), np.float32)
    return Events(counts, {k: v[real].astype(np.float32) for k, v in jets.items()}, columns), feed


def check(model: bytes, pairton: Pairton, max_jets: int) -> int:
    """Raise unless ONNX Runtime agrees with torch; return on how many events it does."""
    network = pairton.model.network
    events, feed = random_events(network, max_jets)
    groups = select(events, pairton.selection, network.topology, max_jets).groups
    index = np.full((len(events), len(network.topology.slots)), -1)
    prob = np.zeros((len(events), 1 + sum(bool(node.slots) for node in network.topology.nodes)))
    for batch, jets, probabilities in engine.run(
        lambda x: network(x, pairton.decoder), groups, network, torch.device("cpu")
    ):
        index[batch.events] = (
            np.take_along_axis(batch.jets, jets, 1) - events.starts[batch.events, None]
        )
        prob[batch.events] = probabilities
        if "leptons" in feed:
            feed["leptons"][batch.events] = batch.inputs[:3, : len(network.topology.leptons)].T
    got_index, got_prob = onnxruntime.InferenceSession(model).run(None, feed)
    agree = np.all(got_index == index, axis=1) & np.all(np.abs(got_prob - prob) < 1e-3, axis=1)
    if np.sum(~agree) > 1:  # one near tie may fall either way
        raise PairtonError(
            f"the export differs from torch in {np.sum(~agree)} events; please report this"
        )
    return int(agree.sum())
