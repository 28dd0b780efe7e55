"""Electrons and muons, the missing momentum, and the neutrino that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import vector

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.inputs.branch_names import BranchNames, Collection
from pairton_hep.inputs.columns import Fetch, per_event
from pairton_hep.inputs.events import Array, Events, pairs_within
from pairton_hep.inputs.objects import GEV, ObjectReader, check_unit, kinematic_name
from pairton_hep.options import Cut, InputOptions

PT_MIN = 25.0
ETA_MAX = 2.5
CLEARANCE = 0.4
"""A jet that is nearer than this to an isolated lepton is that lepton."""
CLEANING_PT_MIN = 15.0
"""Leptons too soft to be selected can still make a jet."""
GIVEN_LEPTONS = "Lepton array "
"""How the names start of collections that a user selected, to which no flags apply."""
_SAME_LEPTON = 0.01  # in delta R


class LeptonReader:
    def __init__(self, names: BranchNames, options: InputOptions) -> None:
        self._chosen_by_user = bool(options.leptons)
        if options.leptons:
            found = [names.collection(name, "leptons") for name in options.leptons]
        else:
            usual = filter(None, map(names.first_of, names.family.leptons))
            found = [c for c in usual if c.has_direction and (c.find("eta") or c.find("pz"))]
        readers = [ObjectReader(names, c, options.unit, "lepton") for c in found]
        cuts = [Cut.parse(text) for text in options.lepton_cut]
        for cut in cuts:
            if not any(reader.has_field(cut.field) for reader in readers):
                raise PairtonError(
                    f"{option('lepton_cut')}: no lepton has a field {cut.field}; the leptons are "
                    f"{listing(c.name for c in found)}"
                )
        self.readers = [
            reader.selecting(
                names.family.lepton_flags,
                (cut for cut in cuts if reader.has_field(cut.field)),
                defaults=options.default_cuts
                and not reader.collection.name.startswith(GIVEN_LEPTONS),
            )
            for reader in readers
        ]

    def read(self, fetch: Fetch, length: int) -> Events:
        """The isolated leptons. Those hard enough to be an event's lepton have ``selected`` set."""
        found = Events(np.zeros(length, np.int64), {})
        for reader in self.readers:
            leptons = reader.read(fetch)
            if len(leptons) != length:
                raise PairtonError("the leptons and the jets must be of the same events")
            own = {
                (kinematic_name(c.field, reader.collection), c.comparison[0]) for c in reader.cuts
            }
            pt, eta = leptons.jets["pt"], leptons.jets["eta"]
            # The user's own threshold replaces the default one.
            good = pt > (0 if ("pt", ">") in own else CLEANING_PT_MIN)
            good &= abs(eta) < (np.inf if ("eta", "<") in own else ETA_MAX)
            if (passing := reader.passing(fetch, leptons)) is not None:
                good &= passing
            leptons = leptons.with_jets(selected=pt > (0 if ("pt", ">") in own else PT_MIN))
            leptons = leptons.keep_jets(good)
            if found.jets and not self._chosen_by_user:  # such as lep_* beside mu_*
                leptons = leptons.keep_jets(~near_any(leptons, found, _SAME_LEPTON))
            found = _joined(found, leptons) if found.jets else leptons
        return found


def _joined(first: Events, second: Events) -> Events:
    order = np.argsort(np.concatenate([first.owner, second.owner]), kind="stable")
    fields = {k: np.concatenate([v, second.jets[k]])[order] for k, v in first.jets.items()}
    return Events(first.counts + second.counts, fields)


def near_any(objects: Events, others: Events, radius: float) -> Array:
    """Whether each object lies within `radius` of one of the others in its event."""
    near = np.zeros(len(objects.owner), bool)
    near[pairs_within(objects, others, radius)[0]] = True
    return near


def lepton_columns(leptons: Events) -> dict[str, Array]:
    """``n_leptons``, and ``lepton_pt``, ``_eta`` and ``_phi`` where that number is one."""
    selected = leptons.keep_jets(leptons.jets["selected"])
    columns = {"n_leptons": selected.counts}
    for name in ("pt", "eta", "phi"):
        columns[f"lepton_{name}"] = np.zeros(len(leptons))
        columns[f"lepton_{name}"][selected.owner] = selected.jets[name]
    return columns


class MissingMomentumReader:
    def __init__(self, names: BranchNames, options: InputOptions) -> None:
        self.unit = options.unit
        for name in [options.met] if options.met else names.family.met:
            prefixes = _prefixes(name, names.columns)
            for collection in map(names.starting_with, prefixes):
                if columns := _met_columns(collection):
                    self.collection, self.columns = collection, columns
                    return
        raise PairtonError(
            f"needs missing momentum{f', and {options.met} is not that' if options.met else ''}; "
            f"give {option('met')} the start of the names of its size and its phi"
        )

    def read(self, fetch: Fetch, length: int) -> dict[str, Array]:
        stored = {k: per_event(fetch(c), length, c) for k, c in self.columns.items()}
        if "met_x" in stored:
            met = stored["met_x"] + 1j * stored["met_y"]
            stored = {"met": np.abs(met), "phi": np.angle(met)}
        elif "sin_phi" in stored:
            stored["phi"] = np.arctan2(stored["sin_phi"], stored["cos_phi"])
        pt = GEV[self.unit] * stored["met"]
        if length >= 10:
            check_unit(pt, next(iter(self.columns.values())), self.unit)
        return {"met_pt": pt, "met_phi": stored["phi"]}


def _prefixes(name: str, columns: Sequence[str]) -> list[str]:
    """What the columns of a collection may start with, given its name or one of its columns."""
    spaced = name.replace("missinget", "missing_et")
    exact = [c[: len(name)] for c in columns if c.lower().startswith(name.lower())]
    return list(dict.fromkeys([*exact[:1], name, spaced, name.rpartition("_")[0] or name]))


def _met_columns(collection: Collection) -> dict[str, str] | None:
    for fields in (("met", "phi"), ("met", "sin_phi", "cos_phi"), ("met_x", "met_y")):
        if all(map(collection.find, fields)):
            return {field: collection.need(field) for field in fields}
    return None


def with_changed_jets(events: Events, change: Array) -> Events:
    """Let the missing momentum take up a `change` in the pT of each jet, if the events have it."""
    if "met_pt" not in events.columns:
        return events
    met = events.columns["met_pt"] * np.exp(1j * events.columns["met_phi"])
    np.subtract.at(met, events.owner, change * np.exp(1j * events.jets["phi"]))
    return replace(
        events, columns=events.columns | {"met_pt": np.abs(met), "met_phi": np.angle(met)}
    )


def solve_neutrino(
    lepton: vector.MomentumNumpy4D, met_pt: Array, met_phi: Array, mass: float
) -> vector.MomentumNumpy4D:
    """The neutrino that makes a parent of this mass with a massless lepton.

    Of the two solutions for pz, this is the one nearer zero. Where the transverse mass is too large
    for there to be any, it is their common real part.
    """
    met_pt = np.maximum(met_pt, 1e-3)
    mu = mass**2 / 2 + lepton.pt * met_pt * np.cos(lepton.phi - met_phi)
    root = lepton.E * np.sqrt(np.maximum(mu**2 - (lepton.pt * met_pt) ** 2, 0))
    pz = (mu * lepton.pz - np.copysign(root, mu * lepton.pz)) / lepton.pt**2
    eta = np.arcsinh(pz / met_pt)
    return vector.array({"pt": met_pt, "eta": eta, "phi": met_phi, "mass": np.zeros_like(eta)})
