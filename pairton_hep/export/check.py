"""The export's check of itself."""

from __future__ import annotations

import numpy as np
import onnxruntime

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import KINEMATICS, Array, Events, own_input
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration
from pairton_hep.inputs.selection import select
from pairton_hep.model import batching
from pairton_hep.model.devices import choose_device
from pairton_hep.outputs.assignments import Assignments
from pairton_hep.reconstruct import Pairton

_CHECKED_PER_SIZE = 40


def tagger_of(pairton: Pairton) -> TaggerCalibration | None:
    return TaggerCalibration.load(pairton.options.tagger) if pairton.options.tagger else None


def random_events(pairton: Pairton, max_jets: int) -> tuple[Events, dict[str, Array]]:
    """Unsorted events of every multiplicity, as `Events` and as the graph's inputs."""
    topology, rng = pairton.topology, np.random.default_rng(0)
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
    events = Events(
        counts,
        {k: v[real].astype(bool if k == "btag" else np.float32) for k, v in jets.items()},
        columns,
    )
    if tagger := tagger_of(pairton):
        scores = [
            rng.uniform(knots[0], knots[-1], shape).astype(np.float32) for knots in tagger.knots
        ]
        feed |= {
            f"score_{name}": values for name, values in zip(tagger.scores, scores, strict=True)
        }
        events = events.with_jets(**tagger.ratios(events, [values[real] for values in scores]))
    return events, feed


def check(model: bytes, pairton: Pairton, max_jets: int) -> int:
    """Raise unless ONNX Runtime agrees with torch; return on how many events it does."""
    network, topology = pairton.model.network, pairton.topology
    events, feed = random_events(pairton, max_jets)
    selected = select(events, pairton.selection, topology, max_jets)
    answers = batching.run(network, selected.groups, network, choose_device("cpu"))
    found = Assignments.collect(events, selected, answers, topology)
    index = np.full((len(events), len(topology.slots)), -1)
    index[selected.usable] = found.jets - events.starts[selected.usable, None]
    prob = np.zeros((len(events), len(topology.with_jets) + 1))
    prob[selected.usable] = found.probabilities
    if "leptons" in feed:
        feed["leptons"][selected.usable] = found.leptons[..., :3]
    got_index, got_prob = onnxruntime.InferenceSession(model).run(None, feed)
    agree = np.all(got_index == index, axis=1) & np.all(np.abs(got_prob - prob) < 1e-3, axis=1)
    if np.sum(~agree) > 1:  # one near tie may fall either way
        raise PairtonError(
            f"the export differs from torch in {np.sum(~agree)} events; please report this"
        )
    return int(agree.sum())
