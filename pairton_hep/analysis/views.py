"""One chunk of events under one jet variation: as the network sees it, and as the user does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import awkward as ak
import numpy as np

from pairton_hep.analysis.systematics import JetResolution, JetScale, Variation
from pairton_hep.common.errors import PairtonError, first_line, listing
from pairton_hep.inputs.arguments import separate_arrays
from pairton_hep.inputs.awkward_arrays import ArrayColumns, concrete, is_tracer
from pairton_hep.inputs.branch_names import simplified
from pairton_hep.inputs.columns import Lists, per_object
from pairton_hep.inputs.events import KINEMATICS, Array, Events
from pairton_hep.inputs.families import SPELLINGS
from pairton_hep.inputs.leptons import MissingMomentumReader, with_changed_jets
from pairton_hep.inputs.objects import GEV
from pairton_hep.inputs.reader import Reader
from pairton_hep.inputs.selection import is_physical
from pairton_hep.options import Options
from pairton_hep.topology import Topology

Rule = Callable[[ak.Array], Any]
"""A user's function of the events."""

_SCALED_FIELDS = ("pt", "mass", "m", "energy", "e", "px", "py", "pz")


@dataclass(frozen=True)
class View:
    events: ak.Array
    """For the user's functions."""
    options: Options
    topology: Topology
    btag: Rule | None
    leptons: Sequence[ak.Array] | ak.Array | None = None
    whole_sample: bool = False

    @classmethod
    def nominal(
        cls,
        events: ak.Array,
        options: Options,
        topology: Topology,
        rules: Mapping[str, Rule],
        *,
        whole_sample: bool,
    ) -> View:
        """The user's collections become ``events.Jet``, ``events.FatJet`` and ``events.MET``."""
        given = {key: rule(events) for key, rule in rules.items() if key != "btag"}
        view = cls(
            events, options, topology, rules.get("btag"), given.pop("leptons", None), whole_sample
        )
        return view._with_collections(given)

    def _with_collections(self, collections: Mapping[str, ak.Array]) -> View:
        events, options = self.events, self.options
        for key, collection in collections.items():
            if not getattr(collection, "fields", None):
                raise PairtonError(
                    f"the function for {key} must return a collection with pt and phi"
                )
            name = {"jets": "Jet", "fatjets": "FatJet", "met": "MET"}[key]
            events, options = _with_field(events, collection, name), options.updated(**{key: name})
        return replace(self, events=events, options=options)

    @cached_property
    def _source(self) -> tuple[ArrayColumns, Reader]:
        given = {"btag": self.btag and self.btag(self.events), "leptons": self.leptons}
        arrays, names = separate_arrays({k: v for k, v in given.items() if v is not None})
        table = ArrayColumns.of_events(self.events, arrays)
        return table, Reader(table.names, self.options.updated(**names), self.topology, table.fetch)

    @property
    def table(self) -> ArrayColumns:
        return self._source[0]

    @property
    def reader(self) -> Reader:
        return self._source[1]

    @cached_property
    def flat(self) -> Events:
        return self.reader.read(self.table.fetch, whole_sample=self.whole_sample)

    @cached_property
    def _kinematics(self) -> ak.Array:
        return ak.zip({name: self.flat.jagged(name) for name in KINEMATICS})

    @cached_property
    def _jets_with_all_fields(self) -> ak.Array:
        """The user's collection itself if it is in GeV; else a copy with kinematics in GeV."""
        collection = self.reader.jets.collection
        jets = self.table.arrays.get(collection.name)
        if jets is not None and set(KINEMATICS) <= set(jets.fields) and self.options.unit == "GeV":
            return jets
        fetch, fields = self.reader.stacking(self.table.fetch), {}
        for name, column in collection.fields.items():
            if (array := fetch(column)).ndim == 2 and np.array_equal(
                ak.num(array), self.flat.counts
            ):
                fields[name] = ak.from_regular(array)
        return ak.zip(fields | {name: self._kinematics[name] for name in KINEMATICS}, depth_limit=2)

    def varied(self, name: str, variation: Variation, *, shown: bool) -> tuple[View, Events]:
        """The view and the flat events under a variation.

        Unless the events will be `shown` to a user's function, only the flat ones are varied.
        """
        simple = isinstance(variation, JetScale | JetResolution)
        try:
            change = variation(
                self.events, self._kinematics if simple else self._jets_with_all_fields
            )
        except AttributeError as error:
            raise PairtonError(f"the variation {name} failed: {first_line(error)}") from error
        changes = dict(change) if isinstance(change, Mapping) else {"jets": change}
        if unknown := set(changes) - {"jets", "fatjets", "met", "leptons"}:
            raise PairtonError(
                f"the variation {name} may give jets, fatjets, met and leptons, "
                f"not {listing(unknown)}"
            )
        jets, leptons = changes.pop("jets", 1.0), changes.pop("leptons", self.leptons)

        if getattr(jets, "fields", None):
            view = self._with_collections({"jets": self._completed(jets, name)})
            shift = None if "met" in changes else self._pt_change(view.flat, name)
        else:
            factor = (
                jets
                if isinstance(jets, Real)
                else per_object(concrete(jets), self.flat.counts, f"the variation {name}")
            )
            flat, shift = scaled(self.flat, factor)
            must_reread = changes or leptons is not self.leptons or self.reader.depends_on_jet_scale
            if not (shown or self.btag or must_reread):
                return self, flat
            view = self._with_scaled_jets(factor)
        if shift is not None and "met" not in changes:
            view = view._with_shifted_met(self, shift)
        view = replace(view._with_collections(changes), leptons=leptons, whole_sample=False)
        return view, view.flat

    def _completed(self, jets: ak.Array, name: str) -> ak.Array:
        """Varied jets in the file's unit. Bare four-vectors get the nominal jets' other fields."""
        if {field.lower() for field in jets.fields} <= {*_SCALED_FIELDS, *KINEMATICS, "rho", "tau"}:
            if not self._same_jets(jets):
                raise PairtonError(
                    f"the variation {name} changes the jets' order, "
                    "so it must return their b-tags too"
                )
            bare, jets = jets, self._jets_with_all_fields
            for field in ("pt", "mass"):
                jets = ak.with_field(jets, getattr(bare, field), field)
        if self.options.unit == "MeV" and {"pt", "mass"} <= set(
            jets.fields
        ):  # as it was given them
            for field in ("pt", "mass"):
                jets = ak.with_field(jets, jets[field] * 1000, field)
        return jets

    def _same_jets(self, jets: ak.Array) -> bool:
        phi = Lists.of(concrete(jets.phi), "phi")
        return np.array_equal(phi.counts, self.flat.counts) and np.allclose(
            np.cos(phi.values - self.flat.jets["phi"]), 1, equal_nan=True
        )

    def _pt_change(self, varied: Events, name: str) -> Array | None:
        """The change of each nominal jet's pT. The varied jets may be in another order."""
        if not np.array_equal(varied.counts, self.flat.counts):
            if self.reader.met:
                raise PairtonError(
                    f'the variation {name} adds or drops jets, so it must return "met" too'
                )
            return None
        ours, theirs = (np.lexsort((e.jets["phi"], e.owner)) for e in (self.flat, varied))
        change = np.empty(len(ours))
        change[ours] = varied.jets["pt"][theirs] - self.flat.jets["pt"][ours]
        return np.where(_is_real(self.flat) & np.isfinite(change), change, 0)

    def _replaced(self, values: Mapping[str, Any], table: ArrayColumns) -> View:
        events = self.events
        if not is_tracer(events):  # fetching the columns has marked them as needed
            for column, array in values.items():
                events = _with_field(events, array, table.paths[column])
        return replace(self, events=events)

    def _with_scaled_jets(self, factor: Any) -> View:
        """Every spelling of the jets' pT, mass and energy is scaled."""
        factors = ak.unflatten(
            np.where(_is_real(self.flat), factor, 1).astype(np.float32), self.flat.counts
        )
        values = {}
        for field, column in self.reader.jets.collection.fields.items():
            if simplified(field) in _SCALED_FIELDS:
                for stored, scale in self.reader.stored_as(column, factors):
                    if stored in self.table.paths:
                        values[stored] = _times(self.table.fetch(stored), scale)
        return self._replaced(values, self.table)

    def _with_shifted_met(self, nominal: View, change: Array) -> View:
        """The missing momentum takes up the jets' change, whether or not the model needs it."""
        try:
            reader = nominal.reader.met or MissingMomentumReader(
                nominal.reader.names, nominal.options
            )
        except PairtonError:
            return self
        before = reader.read(nominal.table.fetch, len(nominal.flat))
        after = with_changed_jets(replace(nominal.flat, columns=before), change).columns
        return self._replaced(_met_columns(reader, nominal.table, before, after), nominal.table)


def _met_columns(
    reader: MissingMomentumReader,
    table: ArrayColumns,
    before: dict[str, Array],
    after: dict[str, Array],
) -> dict[str, Any]:
    """New values for every stored coordinate of the missing momentum."""
    pt, phi = after["met_pt"] / GEV[reader.unit], after["met_phi"]
    new = dict.fromkeys(SPELLINGS["met"], pt) | {
        "phi": phi,
        "sinphi": np.sin(phi),
        "cosphi": np.cos(phi),
    }
    new |= dict.fromkeys(SPELLINGS["met_x"], pt * np.cos(phi)) | dict.fromkeys(
        SPELLINGS["met_y"], pt * np.sin(phi)
    )
    values = {}
    for field, column in reader.collection.fields.items():
        if column in table.paths and (name := simplified(field)) in (*new, "rho"):
            stored = table.fetch(column)
            if name == "rho":  # coffea derives it from Delphes' MET
                new[name] = (
                    Lists.of(stored, column).values
                    * after["met_pt"]
                    / np.maximum(before["met_pt"], 1e-9)
                )
            values[column] = ak.unflatten(new[name], 1) if stored.ndim == 2 else new[name]
    return values


def _times(array: ak.Array, factors: ak.Array) -> ak.Array:
    """A padded array stays one, so that its counter still applies."""
    padded = isinstance(array.type.content, ak.types.RegularType) and len(array)
    return array * (ak.to_regular(factors) if padded else factors) if len(array) else array


def _is_real(events: Events) -> Array:
    """Not padding, which may hold any numbers."""
    return (events.jets["pt"] > 0) & is_physical(*(events.jets[name] for name in KINEMATICS))


def scaled(events: Events, factor: Any) -> tuple[Events, Array]:
    """The events with their jets scaled and the missing momentum to match; each change in pT."""
    factor = np.where(_is_real(events), factor, 1).astype(np.float32)
    pt, mass = (events.jets[name] * factor for name in ("pt", "mass"))
    change = np.nan_to_num(pt - events.jets["pt"], posinf=0, neginf=0)
    return with_changed_jets(events, change).with_jets(pt=pt, mass=mass), change


def _with_field(events: ak.Array, value: Any, path: str | tuple[str, ...]) -> ak.Array:
    """`ak.with_field`, without its broadcasting a collection against all other fields."""
    name, *inner = (path,) if isinstance(path, str) else path
    value = ak.with_field(events[name], value, inner[0]) if inner else value
    return ak.with_field(events, value, name)
