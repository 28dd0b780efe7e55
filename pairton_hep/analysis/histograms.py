"""The standard histograms of a topology, and a fast way to fill many weights at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hist
import numpy as np
import vector

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.columns import Lists, positions
from pairton_hep.inputs.events import KINEMATICS, Array
from pairton_hep.outputs.candidates import ABSENT, Candidates
from pairton_hep.topology import Topology

MATCHES = ("unmatched", "wrong", "right")
"""The bins of the axis ``match``, for the values -1, 0 and 1."""


def _round_up(value: float) -> float:
    step = 10 ** np.floor(np.log10(value)) / 2
    return float(np.ceil(value / step) * step)


def title(kind: str) -> str:
    return {"Top": "Top", "LepTop": "Leptonic top", "LepW": "Leptonic W"}.get(kind, kind)


def mass_axis(topology: Topology, kind: str, label: str | None = None) -> hist.axis.Regular:
    resonance = topology.resonances[kind]
    edge = _round_up(max(2.25 * resonance.mass, 1.3 * max(resonance.mass_range or [0])))
    return hist.axis.Regular(
        80, 0, edge, name="mass", label=label or f"{title(kind)} candidate mass [GeV]"
    )


def system_axis(topology: Topology) -> hist.axis.Regular:
    edge = _round_up(5.5 * sum(topology.resonances[kind].mass for kind in topology.final_state))
    return hist.axis.Regular(80, 0, edge, name="mass", label=f"{topology.system_name} mass [GeV]")


def category_axis(name: str, bins: Sequence[str]) -> hist.axis.StrCategory:
    return hist.axis.StrCategory(bins, name=name, overflow=False)


@dataclass(frozen=True)
class Observable:
    """A histogram's own axes, and what to fill them with: some values for each event."""

    axes: tuple[Any, ...]
    counts: Array
    values: tuple[Array, ...]
    """Flat, for each axis."""
    match: Array | None = None
    """Flat; for the axis ``match``, if the truth is known."""


def system_mass(candidates: Candidates, topology: Topology) -> Lists:
    """The mass of the whole final state, in the events that have all of it."""
    whole = np.ones(len(candidates), bool)
    for kind in set(topology.final_state):
        whole &= candidates.collections[kind].counts == len(topology.kinds[kind])
    total: Any = 0
    for kind in set(topology.final_state):
        found = candidates.collections[kind]
        outermost = np.array([topology.nodes[i].parent is None for i in topology.kinds[kind]])
        used = np.repeat(whole, found.counts) & outermost[positions(found.counts)]
        momenta = vector.array(
            {name: found.fields[name][used].astype(float) for name in KINEMATICS}
        )
        cartesian = np.stack([momenta.px, momenta.py, momenta.pz, momenta.E])
        total = total + cartesian.reshape(4, -1, outermost.sum()).sum(2)
    mass = vector.array(dict(zip(("px", "py", "pz", "E"), total, strict=True))).mass
    return Lists(whole.astype(np.int64), np.asarray(mass))


def standard_observables(
    candidates: Candidates, topology: Topology
) -> Iterator[tuple[str, Observable]]:
    """Masses and momenta of each kind, the mass of all, the probability, and any fit's results."""
    event_match = candidates.columns.get("match")

    def of_events(axis: Any, lists: Lists) -> Observable:
        match = None if event_match is None else event_match[lists.counts > 0]
        return Observable((axis,), lists.counts, (lists.values,), match)

    def where_known(values: Array) -> Lists:
        known = np.isfinite(values) & candidates.found
        return Lists(known.astype(np.int64), values[known])

    for kind in topology.kinds:
        found, name = candidates.collections[kind], topology.field(kind)
        owner, real = (
            np.repeat(np.arange(len(candidates)), found.counts),
            found.fields["pt"] != ABSENT,
        )
        counts = np.bincount(owner[real], minlength=len(candidates))
        match = None if event_match is None else found.fields.get("match", event_match[owner])[real]
        pt_axis = hist.axis.Regular(
            80, 0, 800, name="pt", label=f"{title(kind)} candidate $p_T$ [GeV]"
        )
        for field, axis in (("mass", mass_axis(topology, kind)), ("pt", pt_axis)):
            yield (
                f"{name}_{field}",
                Observable((axis,), counts, (found.fields[field][real],), match),
            )
    if len(topology.final_state) > 1:
        yield (
            f"{topology.system_name}_mass",
            of_events(system_axis(topology), system_mass(candidates, topology)),
        )
    prob = hist.axis.Regular(50, 0, 1, name="prob", label="Probability that all is right")
    yield "prob", of_events(prob, where_known(candidates.columns["prob"]))
    if "fitMass" in candidates.columns:
        axis = mass_axis(topology, topology.nodes[topology.measured[0]].kind, "Fitted mass [GeV]")
        yield "fit_mass", of_events(axis, where_known(candidates.columns["fitMass"]))
        chi2 = hist.axis.Regular(50, 0, 25, name="chi2", label=r"$\chi^2$ of the fit")
        yield "fit_chi2", of_events(chi2, where_known(candidates.columns["fitChi2"]))


def _bin_numbers(axes: Sequence[Any], values: Sequence[Array]) -> tuple[Array, Array]:
    """Each entry's position in a flattened view with flow bins, and whether it has one."""
    number, inside = np.zeros(len(values[0]), np.int64), np.ones(len(values[0]), bool)
    for axis, these in zip(axes, values, strict=True):
        if axis.traits.growth:
            raise PairtonError(f"the axis {axis.name} must have fixed bins; leave out growth=True")
        these = these.astype(np.int64) if axis.traits.discrete else these
        found = axis.index(these) if len(these) else ()  # boost-histogram 1.6 refuses no values
        index = np.asarray(found, np.int64).reshape(-1) + axis.traits.underflow
        inside &= (index >= 0) & (index < axis.extent)
        number = number * axis.extent + index
    return number, inside


def weighted_sums(observable: Observable, weights: Array) -> Array:
    """[sum and sum of squares; sets of weights; (match,) bins with flow...].

    `weights` is [sum and sum of squares; events; sets]. Each entry's bin is found once, and one
    sparse product fills all sets, so twenty weight variations cost little more than one.
    """
    from scipy.sparse import coo_array

    number, inside = _bin_numbers(observable.axes, observable.values)
    shape = [axis.extent for axis in observable.axes]
    if observable.match is not None:
        number, shape = number + (observable.match + 1) * np.prod(shape), [len(MATCHES), *shape]
    event = np.repeat(np.arange(len(observable.counts)), observable.counts)
    size = int(np.prod(shape)), len(observable.counts)
    entries = coo_array((np.ones(inside.sum()), (number[inside], event[inside])), shape=size)
    return np.stack([(entries @ part).T.reshape(-1, *shape) for part in weights])
