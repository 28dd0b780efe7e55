"""Fit the fast mode's response, so that its fully matched events look like full simulation's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import vector
from scipy.optimize import least_squares

from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS, Array, Events
from pairton_hep.selection import Selection
from pairton_hep.simulation.response import Response, Smearing, smear
from pairton_hep.simulation.tagging import TagRates
from pairton_hep.topology import Topology
from pairton_hep.truth import slot_jets

_FEWEST_EVENTS = 1_000
_QUANTILES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
_MOST_EXTRA_JETS = 3


def observables(events: Events, topology: Topology) -> dict[str, tuple[Array, dict[str, Array]]]:
    """For fully matched events: quantities to compare, each with others to slice it by."""
    cuts = Selection()
    events = events.keep_jets((events.jets["pt"] > cuts.pt_min) & (np.abs(events.jets["eta"]) < cuts.eta_max))
    events = events.keep(np.all(slot_jets(events, topology) >= 0, axis=1))
    slots = slot_jets(events, topology)
    jets = vector.array({name: events.jets[name] for name in KINEMATICS})
    extra = np.minimum(events.counts - len(topology.slots), _MOST_EXTRA_JETS)
    result: dict[str, tuple[Array, dict[str, Array]]] = {"extra jets": (extra, {})}

    role = np.array(["extra", *topology.slots])[events.jets["label"]]
    for name in np.unique(role):
        some = jets[role == name]
        title = {"jet": "light jet", "b": "b-jet", "extra": "extra jet"}[name]
        result[f"{title} pT"] = some.pt, {}
        result[f"{title} mass / pT"] = some.mass / some.pt, {"pT": some.pt}
    for kind, nodes in topology.kinds.items():
        if not topology.nodes[nodes[0]].leptons:
            members = jets[np.concatenate([slots[:, topology.nodes[i].slots] for i in nodes])]
            total = members.sum(axis=1)
            result[f"{kind} mass"] = total.mass, {
                "softest": members.pt.min(axis=1),
                "first": members.pt[:, 0],
                "pT": total.pt,
                "eta": np.abs(members.eta).max(axis=1),
                "opening": members[:, -1].deltaR(members[:, -2]),
            }
    return result


def _cells(events: Events, reference: dict[str, tuple[Array, dict[str, Array]]], topology: Topology) -> Iterator[tuple[Array, Array]]:
    """The values of each observable in each slice, for the events and for the reference."""
    for name, (values, slices) in observables(events, topology).items():
        wanted, wanted_slices = reference[name]
        yield values, wanted
        for by, variable in slices.items():
            edges = np.quantile(wanted_slices[by], [0.25, 0.6, 0.88])
            here, there = np.digitize(variable, edges), np.digitize(wanted_slices[by], edges)
            for cell in range(len(edges) + 1):
                yield values[here == cell], wanted[there == cell]


def fit_response(partons: Events, full: Events, topology: Topology) -> Response:
    """Least squares on the share of values below each quantile of the full simulation."""
    reference = observables(full, topology)
    if (matched := len(reference["extra jets"][0])) < _FEWEST_EVENTS:
        raise PairtonError(f"the fit needs {_FEWEST_EVENTS} fully matched events, not {matched}")
    start = Smearing().model_dump()
    origin = np.array(list(start.values()))
    unit = np.maximum(0.5 * np.abs(origin), 0.05)
    unit[0] = 0.05

    def parameters(x: Array) -> Smearing:
        return Smearing(**dict(zip(start, np.round(origin + unit * x, 5).tolist(), strict=True)))

    def pulls(x: Array) -> Array:
        events = smear(partons, parameters(x), np.random.default_rng(0))
        terms = [x]  # a weak pull towards the start holds what the data leave free
        for values, wanted in _cells(events, reference, topology):
            cuts = np.quantile(wanted, _QUANTILES)
            share, target = ((v[:, None] <= cuts).sum(0) / max(len(v), 1) for v in (values, wanted))
            # No cell counts for more than 5,000 values: the model is not exact at that level.
            error = np.sqrt(_QUANTILES * (1 - _QUANTILES) * (1 / len(wanted) + 1 / 5_000))
            terms.append((share - target) / error)
        return np.concatenate(terms)

    def slopes(x: Array) -> Array:
        """Counts move in steps, so the differences must be wide."""
        here = pulls(x)
        return np.stack([(pulls(x + step) - here) / 0.1 for step in 0.1 * np.eye(len(x))], axis=1)

    best = least_squares(pulls, np.zeros(len(origin)), slopes, ftol=0.01, max_nfev=10)
    return Response(smearing=parameters(best.x), tags=TagRates.measure(full))
