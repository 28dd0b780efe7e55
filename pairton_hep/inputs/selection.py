"""Check and select jets, sort them, and group events by multiplicity."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any, Self

import numpy as np
import vector
from pydantic import Field

from pairton_hep.common.settings import Settings
from pairton_hep.inputs.columns import positions as positions_in_events
from pairton_hep.inputs.events import (
    KINEMATICS,
    RATIOS,
    SUBSTRUCTURE,
    Array,
    Events,
    delta_r,
    own_input,
)
from pairton_hep.inputs.leptons import CLEARANCE, solve_neutrino
from pairton_hep.inputs.objects import kinematic_name
from pairton_hep.options import Cut, InputOptions
from pairton_hep.topology import Topology

LARGEST_MOMENTUM = 50_000.0  # GeV: a beam of the largest collider that Delphes has a card for
LARGEST_ETA = 10.0
LARGEST_PHI = 4 * np.pi
LARGE_JET_PT_MIN = 200.0
MOST_LARGE_JETS = 3

JET_INPUTS = slice(0, 5)
"""The network's first inputs: pT, eta, phi, mass and the b-tag."""
CONTEXT_INPUTS = slice(5, 10)
"""The two likelihood ratios, whether there are any, and the cuts on pT and eta."""
OWN_INPUTS = slice(10, None)
"""The inputs that a topology file adds: those of jets, then those of events."""
SORT_KEYS = (*KINEMATICS, "btag")
"""Jets go hardest first. The later keys break ties, so that the order in a file never matters."""


class Status(IntFlag):
    """The bits of ``Reco_status``. Zero means candidates, with nothing left out."""

    TOO_FEW_JETS = 1
    """No candidates: fewer selected jets than the final state has."""
    BAD_JET = 2
    """A jet was left out because a value of it is not finite or not physical."""
    TOO_MANY_JETS = 4
    """The softest jets were left out because there are more than the model takes."""
    NOT_ONE_LEPTON = 8
    """No candidates: the model needs exactly one selected lepton."""
    BAD_EVENT = 16
    """No candidates: the lepton, the missing momentum or a per-event input is not physical."""
    TOO_FEW_BTAGS = 32
    """No candidates: b-quarks were required to take tagged jets, and there are too few."""


class Selection(Settings):
    """The cuts on jets."""

    pt_min: float = Field(default=25.0, ge=0, allow_inf_nan=False)
    eta_max: float = Field(default=2.5, gt=0)

    def with_options(self, options: InputOptions) -> Self:
        """The user's thresholds replace these, also when given as cuts such as ``pt>20``."""
        given = {}
        for cut in map(Cut.parse, options.jet_cut):
            field = kinematic_name(re.sub(r"(?i)^.*jets?[._]", "", cut.field))
            if (field, cut.comparison[0]) == ("pt", ">"):
                below = np.nextafter(np.float32(cut.number), np.float32(0))
                given["pt_min"] = max(0.0, float(below) if cut.comparison == ">=" else cut.number)
            elif (field, cut.comparison[0], cut.absolute) == ("eta", "<", True):
                given["eta_max"] = cut.number
        return self.updated(**given).updated(pt_min=options.pt_min, eta_max=options.eta_max)

    def rejects(self, pt: Any, eta: Any) -> Any:
        """Whether each jet fails a cut. It takes NumPy arrays, or tensors for the ONNX graph."""
        too_soft = (pt <= self.pt_min) & (pt > -np.inf)
        return too_soft | ((abs(eta) >= self.eta_max) & (abs(eta) < np.inf))

    def describe(self) -> list[str]:
        return [f"pT > {self.pt_min:g} GeV", f"|η| < {self.eta_max:g}"]


def is_physical(pt: Any, eta: Any, phi: Any, mass: Any, *others: Any) -> Any:
    """Whether each jet's values can be real. It takes NumPy arrays or tensors."""
    good = (abs(pt) < LARGEST_MOMENTUM) & (abs(mass) < LARGEST_MOMENTUM)
    good &= (abs(eta) < LARGEST_ETA) & (abs(phi) < LARGEST_PHI)
    for values in others:
        good &= abs(values) < np.inf
    return good


@dataclass(frozen=True)
class Group:
    """Events that have the same number of selected jets, and all or none of them large jets."""

    events: Array
    """[events]: positions in the chunk."""
    jets: Array
    """[events, jets]: positions in the chunk's flat jets, hardest first."""
    inputs: Array
    """[columns, leptons + jets, events]; see `JET_INPUTS`, `CONTEXT_INPUTS` and `OWN_INPUTS`."""
    large_jets: Array | None = None
    """[events, `MOST_LARGE_JETS`]: positions in the chunk's flat large jets, or -1."""
    large_inputs: Array | None = None
    """[`KINEMATICS` and `SUBSTRUCTURE`, `MOST_LARGE_JETS`, events]; 0 where there is none."""

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, rows: slice | Array) -> Group:
        small = self.events[rows], self.jets[rows], self.inputs[..., rows]
        if self.large_jets is None or self.large_inputs is None:
            return Group(*small)
        return Group(*small, self.large_jets[rows], self.large_inputs[..., rows])


@dataclass(frozen=True)
class Selected:
    usable: Array
    """The events that the network will see."""
    status: Array
    groups: list[Group]
    passing: Array
    """Whether each jet is selected."""


def fewest_for_partial(topology: Topology) -> int:
    """The jets that the largest resonance needs."""
    return max(topology.sizes.values())


@dataclass(frozen=True)
class Needs:
    """What an event must have to get candidates."""

    jets: int
    """Beside a large jet, one small jet is enough."""
    btags: int = 0


def screen(
    events: Events, selection: Selection, topology: Topology, needs: Needs
) -> tuple[Array, Array, Array | None]:
    """Each event's `Status`, whether each jet is selected, and each event's large jets."""
    passing, bad = passing_jets(events, selection, topology)
    large = _large_jets(events, selection)
    enough = needs.jets if large is None else np.where(large[:, 0] >= 0, 1, needs.jets)
    status = np.zeros(len(events), np.int32)
    status[events.count(passing) < enough] |= Status.TOO_FEW_JETS
    status[events.owner[bad]] |= Status.BAD_JET
    if needs.btags:
        status[events.count(passing & events.jets["btag"]) < needs.btags] |= Status.TOO_FEW_BTAGS
    if "lepton" in topology.leptons:
        status[events.columns["n_leptons"] != 1] |= Status.NOT_ONE_LEPTON
    for name, values in events.columns.items():
        limit = LARGEST_MOMENTUM if name in ("lepton_pt", "met_pt") else np.finfo(np.float32).max
        status[~(np.abs(values) < limit)] |= Status.BAD_EVENT
    return status, passing, large


def select(
    events: Events,
    selection: Selection,
    topology: Topology,
    max_jets: int,
    needs: Needs | None = None,
) -> Selected:
    """Group the events that have what it `needs`: by default, a jet for every slot."""
    status, passing, large = screen(
        events, selection, topology, needs or Needs(len(topology.slots))
    )
    counts, usable = events.count(passing), has_candidates(status)
    status[counts > max_jets] |= Status.TOO_MANY_JETS
    has_large = False if large is None else large[:, 0] >= 0

    positions, starts = np.flatnonzero(passing), np.cumsum(counts) - counts
    alike: dict[tuple[int, int], list[tuple[Array, Array]]] = {}
    key = np.where(usable, 2 * counts + has_large, 0)
    for value in np.flatnonzero(np.bincount(key)[1:]) + 1:
        rows = np.flatnonzero(key == value)
        jets = _sort(events, positions[starts[rows, None] + np.arange(value // 2)])[:, :max_jets]
        alike.setdefault((jets.shape[1], int(value) % 2), []).append((rows, jets))
    groups = []
    for (_, with_large), parts in alike.items():
        rows, jets = map(np.concatenate, zip(*parts, strict=True))
        group = Group(rows, jets, _inputs(events, rows, jets, selection, topology))
        if with_large and large is not None:
            group = replace(
                group, large_jets=large[rows], large_inputs=_large_inputs(events, large[rows])
            )
        groups.append(group)
    return Selected(usable, status, groups, passing)


def has_candidates(status: Array) -> Array:
    return status & ~(Status.BAD_JET | Status.TOO_MANY_JETS).value == 0


def _large_jets(events: Events, selection: Selection) -> Array | None:
    """[events, `MOST_LARGE_JETS`]: the hardest that pass, or -1."""
    if (large := events.large_jets) is None:
        return None
    pt, eta, phi, mass = (large.jets[name] for name in KINEMATICS)
    good = (pt > LARGE_JET_PT_MIN) & (abs(eta) < selection.eta_max)
    good &= is_physical(pt, eta, phi, mass) & large.jets.get("mask", True)
    found = np.flatnonzero(good)
    found = found[np.lexsort((eta[found], -pt[found], large.owner[found]))]
    rank = positions_in_events(large.count(good))
    table = np.full((len(events), MOST_LARGE_JETS), -1)
    kept = rank < MOST_LARGE_JETS
    table[large.owner[found[kept]], rank[kept]] = found[kept]
    return table


def _large_inputs(events: Events, chosen: Array) -> Array:
    assert events.large_jets is not None
    columns = [events.large_jets.jets[name][chosen.T] for name in (*KINEMATICS, *SUBSTRUCTURE)]
    inputs = np.where(chosen.T >= 0, np.stack(columns), 0).astype(np.float32)
    np.maximum(inputs[3], 0, out=inputs[3])
    return inputs


def passing_jets(events: Events, selection: Selection, topology: Topology) -> tuple[Array, Array]:
    """The jets that pass, and those that no cut rejects but that have an impossible value."""
    pt, eta, phi, mass = (events.jets[name] for name in KINEMATICS)
    cut = selection.rejects(pt, eta)
    if "mask" in events.jets:
        cut |= ~events.jets["mask"]
    if "lepton" in topology.leptons:
        number, *lepton = (
            events.columns[name][events.owner] for name in ("n_leptons", "lepton_eta", "lepton_phi")
        )
        cut |= (delta_r(eta, phi, *lepton) < CLEARANCE) & (number == 1)
    own = (events.jets[own_input(name)] for name in topology.jet_inputs)
    physical = is_physical(pt, eta, phi, mass, *own)
    return ~cut & physical, ~cut & ~physical


def _sort(events: Events, jets: Array) -> Array:
    """Put each row of jets in descending order of `SORT_KEYS`."""
    pt = events.jets["pt"][jets]
    rows = np.flatnonzero(np.any(pt[:, 1:] >= pt[:, :-1], axis=1))
    keys = [events.jets[name][jets[rows]] for name in reversed(SORT_KEYS)]
    jets[rows] = np.take_along_axis(jets[rows], np.lexsort(keys)[:, ::-1], axis=1)
    return jets


def _inputs(
    events: Events, rows: Array, jets: Array, selection: Selection, topology: Topology
) -> Array:
    first, by_token = len(topology.leptons), np.ascontiguousarray(jets.T)
    own = [own_input(name) for name in (*topology.jet_inputs, *topology.event_inputs)]
    names = [*SORT_KEYS, *RATIOS, "has_ratios", "pt_min", "eta_max", *own]
    # Training varies the cuts from event to event, and has ratios in some events only.
    constants = dict(selection) | {"has_ratios": RATIOS[0] in events.jets}
    inputs = np.zeros((len(names), first + jets.shape[1], len(rows)), np.float32)
    for column, name in enumerate(names):
        if name in events.jets:
            inputs[column, first:] = events.jets[name].take(by_token)
        elif name in events.columns:
            inputs[column] = events.columns[name][rows]
        elif name in constants:
            inputs[column] = constants[name]
    np.maximum(inputs[3], 0, out=inputs[3])  # a negative mass is a rounding error around zero
    if topology.leptons:
        given = {name: events.columns[f"lepton_{name}"][rows] for name in KINEMATICS[:3]}
        leptons = [vector.array(given | {"mass": np.zeros(len(rows))})]
        for parent in topology.resonances.values():
            if "neutrino" in parent.decay:
                pt, phi = events.columns["met_pt"][rows], events.columns["met_phi"][rows]
                leptons.append(solve_neutrino(leptons[0], pt, phi, parent.mass))
        for position, lepton in enumerate(leptons):
            inputs[:3, position] = lepton.pt, lepton.eta, lepton.phi
    return inputs
