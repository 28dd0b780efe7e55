"""Read one collection of jets or leptons: its momenta in GeV, its padding and its cuts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import awkward as ak
import numpy as np
import vector

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.inputs.branch_names import BranchNames, Collection, simplified
from pairton_hep.inputs.columns import Fetch, Lists, per_event, per_object, positions
from pairton_hep.inputs.events import KINEMATICS, Array, Events
from pairton_hep.inputs.families import SPELLINGS, Flag
from pairton_hep.options import Cut

GEV = {"GeV": 1.0, "MeV": 1e-3}
_TYPICAL_PT = (1.0, 4000.0)
"""GeV. The median jet of any collider sample lies inside; a factor of 1,000 takes it outside."""
_FEWEST_PADDED = 10  # events of one length, before a list is taken to be padded


def kinematic_name(field: str, collection: Collection | None = None) -> str | None:
    """``pt``, ``eta``, ``phi`` or ``mass``, if a user's field is one of them in any spelling."""
    name = simplified(field).removeprefix(simplified(collection.name) if collection else "")
    return next((k for k in KINEMATICS if name in SPELLINGS.get(k, (k,))), None)


def check_unit(pt: Array, column: str, unit: str) -> None:
    """Refuse momenta, already converted to GeV, that are a factor of 1,000 off."""
    sample = pt[:5_000]
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if len(sample) and not _TYPICAL_PT[0] < (typical := np.median(sample)) < _TYPICAL_PT[1]:
        other = "MeV" if typical > _TYPICAL_PT[0] else "GeV"
        fix = f"use {option('unit', other)}" if other != unit else "check its unit"
        raise PairtonError(
            f"read as {unit}, the typical {column} is {typical:.3g} GeV; {fix}. All momenta must "
            "have one unit"
        )


@dataclass(frozen=True)
class ObjectReader:
    names: BranchNames
    collection: Collection
    unit: str
    what: str
    """``jet`` or ``lepton``. Leptons are read as massless."""
    flags: tuple[Flag, ...] = ()
    cuts: tuple[Cut, ...] = ()

    def __post_init__(self) -> None:
        self._direction_columns()
        if self.what != "lepton":
            self.collection.need("mass", "energy")

    def has_field(self, field: str) -> bool:
        column = self.names.find(field, self.collection)
        is_own = column in self.collection.fields.values()
        return bool(kinematic_name(field, self.collection) or is_own)

    def selecting(self, flags: Iterable[Flag], cuts: Iterable[Cut], *, defaults: bool) -> Self:
        """With the user's cuts and, if `defaults`, the file's own flags on other fields."""
        cuts = tuple(cuts)
        chosen: dict[str, Flag] = {}
        cut_columns = {self.names.find(cut.field, self.collection) for cut in cuts}
        for flag in (*flags, *self._flag_columns()) if defaults else ():
            if all(map(self.collection.find, flag.fields)):
                chosen.setdefault(flag.name, flag)
        kept = tuple(
            flag
            for flag in chosen.values()
            if kinematic_name(flag.fields[0])
            or self.collection.find(flag.fields[0]) not in cut_columns
        )
        return type(self)(self.names, self.collection, self.unit, self.what, kept, cuts)

    def _flag_columns(self) -> list[Flag]:
        pattern = self.names.family.flag_fields
        return [
            Flag(column, (field,), lambda selected: selected != 0)
            for field, column in self.collection.fields.items()
            if pattern and re.search(pattern, column)
        ]

    def _direction_columns(self) -> dict[str, str]:
        """The columns of the three-momentum, in the coordinates that the file has."""
        find = self.collection.find
        if not (find("pt") and find("eta")) and find("px") and find("py"):
            fields = ("px", "py", "pz")
        elif not find("phi") and find("sin_phi"):
            return {f: self.collection.need(f) for f in ("pt", "eta", "sin_phi", "cos_phi")}
        else:
            fields = ("pt", "eta", "phi")
        return {field: self.collection.need(field) for field in fields}

    @property
    def pt_column(self) -> str:
        return next(iter(self._direction_columns().values()))

    def column(self, fetch: Fetch, column: str, objects: Events) -> Array:
        return per_object(fetch(column), objects.counts, column, self.what)

    def read(self, fetch: Fetch) -> Events:
        """All objects in the file's order, with `KINEMATICS` as float32. Padding gets a pT of 0."""
        first = fetch(self.pt_column)
        if first.ndim != 2 and self.what != "lepton":
            raise PairtonError(f"{self.pt_column} must hold a list of jets for each event")
        objects = Events(Lists.of(first, self.pt_column).counts, {})
        columns = self._direction_columns()
        if self.what != "lepton":
            fourth = "mass" if self.collection.find("mass") else "energy"
            columns[fourth] = self.collection.need(fourth)
        stored = {field: self.column(fetch, column, objects) for field, column in columns.items()}
        with np.errstate(all="ignore"):  # the selection leaves out what is not finite
            momenta = _polar(stored, GEV[self.unit])
            if (filled := self._filled_slots(fetch, first, objects)) is not None:
                momenta["pt"] = np.where(filled, momenta["pt"], np.float32(0))
            if self.what != "lepton" or np.count_nonzero(momenta["pt"] > 0) >= _FEWEST_PADDED:
                check_unit(momenta["pt"][abs(momenta["eta"]) < 10], self.pt_column, self.unit)
            if self.what != "lepton":
                self._check_same_unit(momenta, columns[fourth])
        return objects.with_jets(**momenta)

    def _filled_slots(self, fetch: Fetch, pt: ak.Array, objects: Events) -> Array | None:
        """Slots past a padded array's counter may keep the values of an earlier event."""
        if mask := self.collection.find("valid"):
            return self.column(fetch, mask, objects) != 0
        counts = objects.counts
        padded = isinstance(pt.type.content, ak.types.RegularType) or pt.ndim == 1
        padded |= len(counts) >= _FEWEST_PADDED and 0 < counts.min() == counts.max()
        if padded and (counter := self.names.counter(self.collection)):
            filled = per_event(fetch(counter), len(counts), counter)
            return positions(counts) < np.repeat(filled, counts)
        return None

    def _check_same_unit(self, momenta: dict[str, Array], column: str) -> None:
        """A jet's mass is about a tenth of its pT, or else zero up to rounding."""
        pt, eta, mass = (momenta[name][:5_000] for name in ("pt", "eta", "mass"))
        ratio = (mass / pt)[np.isfinite(mass / pt) & (pt > 0) & (abs(eta) < 10)]
        if len(ratio):
            low, median, high = np.quantile(ratio, [0.1, 0.5, 0.9])
            if median > 20 or median < -0.9 or 1e-5 < low <= high < 4e-4:
                raise PairtonError(
                    f"{column} does not have the same unit as {self.pt_column}; convert one of "
                    f"them, and give the unit of both with {option('unit')}"
                )

    def passing(self, fetch: Fetch, objects: Events) -> Array | None:
        """Which objects pass the flags and the cuts; None if there are neither."""
        results = []
        for flag in self.flags:
            columns = (self.collection.need(field) for field in flag.fields)
            results.append(flag.passes(*(self.column(fetch, c, objects) for c in columns)))
        for cut in self.cuts:
            if name := kinematic_name(cut.field, self.collection):
                values = objects.jets.get(name, np.zeros(len(objects.owner)))
            else:
                column = self.names.find(cut.field, self.collection) or cut.field
                values = self.column(fetch, column, objects)
                if column in map(self.collection.find, ("energy", "px", "py", "pz")):
                    values = values * GEV[self.unit]
            results.append(cut.passes(values))
        return np.logical_and.reduce(results) if results else None


def _polar(stored: dict[str, Array], scale: float) -> dict[str, Array]:
    """pT, eta, phi and any mass, as float32 in GeV, from any of vector's coordinates."""
    values = dict(stored)
    if "sin_phi" in values:
        values["phi"] = np.arctan2(values.pop("sin_phi"), values.pop("cos_phi"))
    if scale != 1 or not set(values) <= set(KINEMATICS):
        factors = {name: 1.0 if name in ("eta", "phi") else scale for name in values}
        momentum = vector.array({k: v * np.float64(factors[k]) for k, v in values.items()})
        values = {name: getattr(momentum, name) for name in KINEMATICS[: len(values)]}
    return {name: array.astype(np.float32, copy=False) for name, array in values.items()}
