"""The histograms of a topology, and their files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import numpy as np
import uhi.io.json
import vector

from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS, Array
from pairton_hep.io.atomic import replacing
from pairton_hep.io.root import creating
from pairton_hep.topology import Topology


def _round_up(value: float) -> float:
    step = 10 ** np.floor(np.log10(value)) / 2
    return float(np.ceil(value / step) * step)


def title(kind: str) -> str:
    return {"Top": "Top", "LepTop": "Leptonic top", "LepW": "Leptonic W"}.get(kind, kind)


def mass_axis(topology: Topology, kind: str) -> hist.axis.Regular:
    edge = _round_up(2.25 * topology.resonances[kind].mass)
    return hist.axis.Regular(80, 0, edge, name="mass", label=f"{title(kind)} candidate mass [GeV]")


def system_axis(topology: Topology) -> hist.axis.Regular:
    edge = _round_up(5.5 * sum(topology.resonances[kind].mass for kind in topology.final_state))
    return hist.axis.Regular(80, 0, edge, name="mass", label=f"{topology.system_name} mass [GeV]")


def _table(candidates: ak.Array, field: str) -> Array:
    """[events, resonances], for events that all have candidates."""
    return ak.to_numpy(ak.flatten(candidates[field])).reshape(
        len(candidates), -1 if len(candidates) else 1
    )


def system_mass(reco: ak.Array, topology: Topology) -> Array:
    """The mass of the whole final state, for events that all have candidates."""
    columns: dict[str, list[Array]] = {name: [] for name in KINEMATICS}
    for kind, nodes in topology.kinds.items():
        outermost = [i for i, node in enumerate(nodes) if topology.nodes[node].parent is None]
        for name, values in columns.items():
            values += [ak.to_numpy(reco[topology.field(kind), name][:, i]) for i in outermost]
    return (
        vector.array({name: np.stack(v).astype(float) for name, v in columns.items()})
        .sum(axis=0)
        .mass
    )


def observables(
    reco: ak.Array, topology: Topology
) -> Iterator[tuple[str, hist.axis.Regular, Array]]:
    """Each histogram's name, axis and values [events, any]. All events must have candidates."""
    for kind in topology.kinds:
        name = topology.field(kind)
        yield f"{name}_mass", mass_axis(topology, kind), _table(reco[name], "mass")
        pt = hist.axis.Regular(80, 0, 800, name="pt", label=f"{title(kind)} candidate $p_T$ [GeV]")
        yield f"{name}_pt", pt, _table(reco[name], "pt")
    if len(topology.final_state) > 1:
        yield (
            f"{topology.system_name}_mass",
            system_axis(topology),
            system_mass(reco, topology)[:, None],
        )
    prob = hist.axis.Regular(50, 0, 1, name="prob", label="Probability that all is right")
    yield "prob", prob, ak.to_numpy(reco.prob)[:, None]


def save_histograms(output: Mapping[str, Mapping[str, Any]], path: str | Path) -> None:
    """Write what `PairtonProcessor` returned to a ``.root`` file or, as UHI, to a ``.json`` file.

    In JSON the keys are ``dataset/histogram``. In ROOT each systematic is a histogram of its own,
    at ``dataset/histogram/systematic``. The sums of weights are the cutflow's first bin.
    """
    path = Path(path)
    histograms = {
        f"{dataset}/{name}": value
        for dataset, results in output.items()
        for name, value in results.items()
        if isinstance(value, hist.Hist)
    }
    if path.suffix == ".json":
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(histograms, default=uhi.io.json.default))
    elif path.suffix == ".root":
        with creating(path) as file:
            for key, histogram in histograms.items():
                if "systematic" not in histogram.axes.name:
                    file[key] = histogram
                    continue
                for systematic in histogram.axes["systematic"]:
                    file[f"{key}/{systematic}"] = histogram[{"systematic": systematic}]
    else:
        raise PairtonError(f"cannot tell the format of {path}; end its name in .root or .json")
