"""Check and select jets, sort them, and group events by multiplicity."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntFlag

import numpy as np
import vector
from pydantic import Field

from pairton_hep.events import KINEMATICS, Array, Events, own_input
from pairton_hep.leptons import solve_neutrino
from pairton_hep.settings import Settings
from pairton_hep.topology import Topology
from pairton_hep.truth import delta_r

LARGEST_MOMENTUM = 50_000.0  # GeV: a beam of the largest collider that Delphes has a card for
LARGEST_ETA = 10.0
LARGEST_PHI = 4 * np.pi
LEPTON_CLEARANCE = 0.4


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


class Selection(Settings):
    """The cuts on jets."""

    pt_min: float = Field(default=25.0, ge=0, allow_inf_nan=False)
    eta_max: float = Field(default=2.5, gt=0)


@dataclass(frozen=True)
class Group:
    """Events that have the same number of selected jets."""

    events: Array
    """[events]: positions in the chunk."""
    jets: Array
    """[events, jets]: positions in the chunk's flat jets, hardest first."""
    inputs: Array
    """[columns, leptons + jets, events]: `KINEMATICS`, the b-tag, then the model's own inputs."""

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, rows: slice | Array) -> Group:
        return Group(self.events[rows], self.jets[rows], self.inputs[:, :, rows])


@dataclass(frozen=True)
class Selected:
    usable: Array
    """The events that will get candidates."""
    status: Array
    groups: list[Group]


def select(events: Events, selection: Selection, topology: Topology, max_jets: int) -> Selected:
    mask, bad = passing_jets(events, selection, topology)
    counts = events.count(mask)
    status = np.zeros(len(events), np.int32)
    status[counts < len(topology.slots)] |= Status.TOO_FEW_JETS
    status[events.owner[bad]] |= Status.BAD_JET
    status[counts > max_jets] |= Status.TOO_MANY_JETS
    if "lepton" in topology.leptons:
        status[events.columns["n_leptons"] != 1] |= Status.NOT_ONE_LEPTON
    for name, values in events.columns.items():
        limit = LARGEST_MOMENTUM if name in ("lepton_pt", "met_pt") else np.finfo(np.float32).max
        status[~(np.abs(values) < limit)] |= Status.BAD_EVENT
    usable = status & ~(Status.BAD_JET | Status.TOO_MANY_JETS).value == 0

    passing, starts = np.flatnonzero(mask), np.cumsum(counts) - counts
    by_size: dict[int, list[tuple[Array, Array]]] = {}
    for n in np.unique(counts[usable]):
        rows = np.flatnonzero(usable & (counts == n))
        jets = _sort(events, passing[starts[rows, None] + np.arange(n)])[:, :max_jets]
        by_size.setdefault(jets.shape[1], []).append((rows, jets))
    groups = []
    for parts in by_size.values():
        rows, jets = map(np.concatenate, zip(*parts, strict=True))
        groups.append(Group(rows, jets, _inputs(events, rows, jets, topology)))
    return Selected(usable, status, groups)


def passing_jets(events: Events, selection: Selection, topology: Topology) -> tuple[Array, Array]:
    """The jets that pass, and those that no cut rejects but that have an impossible value."""
    pt, eta, phi, mass = (events.jets[name] for name in KINEMATICS)
    cut = (np.isfinite(pt) & (pt <= selection.pt_min)) | (
        np.isfinite(eta) & (np.abs(eta) >= selection.eta_max)
    )
    if "mask" in events.jets:
        cut |= ~events.jets["mask"]
    if "lepton" in topology.leptons:
        lepton = {
            k: events.columns[k][events.owner] for k in ("lepton_eta", "lepton_phi", "n_leptons")
        }
        distance = delta_r(eta, phi, lepton["lepton_eta"], lepton["lepton_phi"])
        cut |= (distance < LEPTON_CLEARANCE) & (lepton["n_leptons"] == 1)
    sound = (np.abs(pt) < LARGEST_MOMENTUM) & (np.abs(mass) < LARGEST_MOMENTUM)
    sound &= (np.abs(eta) < LARGEST_ETA) & (np.abs(phi) < LARGEST_PHI)
    for name in topology.jet_inputs:
        sound &= np.isfinite(events.jets[own_input(name)])
    return ~cut & sound, ~cut & ~sound


def _sort(events: Events, jets: Array) -> Array:
    """Hardest first. Ties are broken by value, so that the order in the file never matters."""
    pt = events.jets["pt"][jets]
    rows = np.flatnonzero(np.any(pt[:, 1:] >= pt[:, :-1], axis=1))
    keys = [events.jets[name][jets[rows]] for name in ("btag", *reversed(KINEMATICS))]
    jets[rows] = np.take_along_axis(jets[rows], np.lexsort(keys)[:, ::-1], axis=1)
    return jets


def _inputs(events: Events, rows: Array, jets: Array, topology: Topology) -> Array:
    names = [*KINEMATICS, "btag", *map(own_input, topology.jet_inputs)]
    first = len(topology.leptons)
    shape = (len(names) + len(topology.event_inputs), first + jets.shape[1], len(rows))
    inputs = np.zeros(shape, np.float32)
    for column, name in enumerate(names):
        inputs[column, first:] = events.jets[name][jets.T]
    np.maximum(inputs[3], 0, out=inputs[3])  # a negative mass is a rounding error around zero
    for column, name in enumerate(topology.event_inputs, len(names)):
        inputs[column] = events.columns[own_input(name)][rows]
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
