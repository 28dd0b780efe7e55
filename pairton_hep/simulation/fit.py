"""Fit the fast mode's response, so that its fully matched events look like full simulation's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import vector
from scipy.optimize import least_squares

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import KINEMATICS, Array, Events
from pairton_hep.inputs.selection import Selection
from pairton_hep.inputs.truth import slot_jets
from pairton_hep.simulation.response import Response, Smearing, smear
from pairton_hep.simulation.tagging import TagRates
from pairton_hep.topology import Topology

Observables = dict[str, tuple[Array, dict[str, Array]]]

_SLICES = (0.25, 0.6, 0.88)
_FEWEST_EVENTS = 1_000
_QUANTILES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
_MOST_EXTRA_JETS = 3
# Parameters stay within so many units of their start. Left free, they trade real radiation for
# made-up soft jets, which fits these distributions and teaches a network the wrong thing.
_RANGE = 2.0
_UNITS = {
    "scale": 0.08,
    "scale_radiated": 0.03,
    "scale_wide": 0.2,
    "mass_b": 0.15,
    "soft_pt": 1.0,
    "underlying": 1.5,
}


def observables(events: Events, topology: Topology) -> Observables:
    """For fully matched events: quantities to compare, each with others to slice it by."""
    cuts = Selection()
    events = events.keep_jets(
        (events.jets["pt"] > cuts.pt_min) & (np.abs(events.jets["eta"]) < cuts.eta_max)
    )
    events = events.keep(np.all(slot_jets(events, topology) >= 0, axis=1))
    slots = slot_jets(events, topology)
    jets = vector.array({name: events.jets[name] for name in KINEMATICS})
    extra = np.minimum(events.counts - len(topology.slots), _MOST_EXTRA_JETS)
    result: Observables = {"extra jets": (extra, {})}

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
            result[f"{kind} mass"] = (
                total.mass,
                {
                    "softest": members.pt.min(axis=1),
                    "first": members.pt[:, 0],
                    "pT": total.pt,
                    "eta": np.abs(members.eta).max(axis=1),
                    "lightest": (members.mass / members.pt).min(axis=1),
                    "heaviest": (members.mass / members.pt).max(axis=1),
                    "opening": members[:, -1].deltaR(members[:, -2]),
                },
            )
    return result


def _cells(observed: Observables, edges: dict[tuple[str, str], Array]) -> Iterator[Array]:
    """The values of each observable: all of them, then those in each slice."""
    for name, (values, slices) in observed.items():
        yield values
        for by, variable in slices.items():
            cell = np.digitize(variable, edges[name, by])
            yield from (values[cell == i] for i in range(len(_SLICES) + 1))


def _shares(values: Array, cuts: Array) -> Array:
    return np.searchsorted(np.sort(values), cuts, side="right") / max(len(values), 1)


def fit_response(partons: Events, full: Events, topology: Topology) -> Response:
    """Least squares on the share of values below each quantile of the full simulation."""
    reference = observables(full, topology)
    if (matched := len(reference["extra jets"][0])) < _FEWEST_EVENTS:
        raise PairtonError(f"the fit needs {_FEWEST_EVENTS} fully matched events, not {matched}")
    edges = {
        (name, by): np.quantile(v, _SLICES)
        for name, (_, slices) in reference.items()
        for by, v in slices.items()
    }
    targets: list[tuple[Array, Array, Array]] = []
    for values in _cells(reference, edges):
        cuts = np.quantile(values, _QUANTILES)
        # No cell counts for more than 5,000 values: the model is not exact at that level.
        # The first, the number of jets, stands alone against all the others.
        most = 5_000 if targets else 100_000
        error = np.sqrt(_QUANTILES * (1 - _QUANTILES) * (1 / len(values) + 1 / most))
        targets.append((cuts, _shares(values, cuts), error))
    start = Smearing().model_dump()
    origin = np.array(list(start.values()))
    unit = np.array([_UNITS.get(name, 0.4 * abs(value) or 0.05) for name, value in start.items()])
    partons = partons.keep(np.all(slot_jets(partons, topology) >= 0, axis=1))  # no other can count

    def parameters(x: Array) -> Smearing:
        return Smearing(**dict(zip(start, np.round(origin + unit * x, 5).tolist(), strict=True)))

    def pulls(x: Array) -> Array:
        events = smear(partons, parameters(x), np.random.default_rng(0))
        terms = [x]  # a weak pull towards the start holds what the data leave free
        cells = _cells(observables(events, topology), edges)
        terms += [
            (_shares(v, cuts) - share) / error
            for v, (cuts, share, error) in zip(cells, targets, strict=True)
        ]
        return np.concatenate(terms)

    def slopes(x: Array) -> Array:
        """Counts move in steps, so the differences must be wide."""
        here = pulls(x)
        return np.stack([(pulls(x + step) - here) / 0.1 for step in 0.1 * np.eye(len(x))], axis=1)

    best = least_squares(
        pulls, np.zeros(len(origin)), slopes, bounds=(-_RANGE, _RANGE), ftol=0.003, max_nfev=15
    )
    return Response(smearing=parameters(best.x), tags=TagRates.measure(full))
