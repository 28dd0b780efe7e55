"""From the column names of any ntuple to `Events`.

Files, NanoEvents and bare jet arrays all come through here as a list of names, such as ``Jet.PT``
or ``jet_pt``, and a function that fetches one of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Literal, Self

import awkward as ak
import numpy as np
import vector
from pydantic import Field, model_validator

from pairton_hep.arrays import event_column, flat_values, jet_column, list_lengths
from pairton_hep.errors import PairtonError, listing
from pairton_hep.events import Array, Events, own_input
from pairton_hep.leptons import lepton_columns
from pairton_hep.naming import Collection, choose_jets, find_collections, named
from pairton_hep.settings import Settings
from pairton_hep.topology import Topology

Fetch = Callable[[str], ak.Array]

OWN_TAG = "btag argument"
"""The column under which tags that a user worked out join the others."""

_TAGGER = re.compile(r"b_?tag|^is_?b|dl1|gn2|mv2|csv", re.IGNORECASE)
_OTHER_SCORE = re.compile(r"[CSQ]v|QG|Tau|UDG|Ele$|Mu$|C$|prob|Link")
_PLAIN_TAG = ("btag", "b_tag", "btagged", "isbtag", "isbtagged", "is_btagged", "isb")
_LEPTONS = ("electron", "electrons", "el", "muon", "muons", "mu", "lepton", "leptons", "lep")
_MET = ("missinget", "puppimet", "met", "met_met")
_TYPICAL_PT = (1.0, 4000.0)
"""GeV. The median jet of any collider sample lies inside; a factor of 1,000 takes it outside."""


class Columns(Settings):
    """The user's choices among a file's columns."""

    jets: str | None = None
    unit: Literal["GeV", "MeV"] = "GeV"
    btag: str | None = None
    btag_min: float | None = Field(default=None, allow_inf_nan=False)
    btag_bit: int | None = Field(default=None, ge=0, le=31)
    leptons: tuple[str, ...] = ()
    met: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.btag_min is not None and self.btag_bit is not None:
            raise ValueError("give --btag-min for a score or --btag-bit for a bit mask, not both")
        return self


class Layout:
    """Where an ntuple keeps the columns that a topology needs."""

    def __init__(self, names: Iterable[str], columns: Columns, topology: Topology) -> None:
        self.names = list(names)
        self.columns = columns
        self.topology = topology
        collections = find_collections(self.names)
        self.jets = choose_jets(collections, columns.jets)
        self.pt, self.eta, self.phi = (self.jets.need(field) for field in ("pt", "eta", "phi"))
        self.mass_or_energy = self.jets.need("mass", "energy")
        self.tagger = self._choose_tagger()
        self.jet_inputs = {name: self._input(name, self.jets) for name in topology.jet_inputs}
        self.event_inputs = {name: self._input(name, None) for name in topology.event_inputs}
        self.leptons: list[Collection] = []
        self.met: Collection | None = None
        if "lepton" in topology.leptons:
            names = columns.leptons or [name for name in collections if name.lower() in _LEPTONS]
            self.leptons = [named(collections, name, "--leptons") for name in names]
            if not self.leptons:
                raise PairtonError(f"{topology.name} needs leptons; name them with --leptons")
        if "neutrino" in topology.leptons:
            known = (name for usual in _MET for name in collections if name.lower() == usual)
            if not (met := columns.met or next(known, None)):
                raise PairtonError(f"{topology.name} needs missing momentum; name it with --met")
            self.met = named(collections, met, "--met")

    def _column(self, name: str, collection: Collection | None) -> str | None:
        """A column by its field name in a collection, or by its full name."""
        if collection and (column := collection.find(name)):
            return column
        spellings = {column.lower().replace(".", "_"): column for column in self.names}
        return name if name in self.names else spellings.get(name.lower().replace(".", "_"))

    def _input(self, name: str, collection: Collection | None) -> str:
        if column := self._column(name, collection):
            return column
        where = f"each jet of {collection.name}" if collection else "each event"
        raise PairtonError(f"the model needs the input {name} for {where}; add that column")

    def _choose_tagger(self) -> str | None:
        wanted = self.columns.btag
        if wanted is None:
            if column := next(filter(None, map(self.jets.find, _PLAIN_TAG)), None):
                return column
        elif wanted.lower() == "none":
            return None
        elif column := self._column(wanted, self.jets):
            return column
        taggers = [
            column
            for field, column in self.jets.fields.items()
            if _TAGGER.search(field) and not _OTHER_SCORE.search(field)
        ]
        problem = f"no branch {wanted}; " if wanted else ""
        if not taggers:
            raise PairtonError(
                f"{problem}{self.jets.name} has no b-tag; name one with --btag (btag= in Python), "
                "or use --btag none to go without"
            )
        raise PairtonError(
            f"{problem}choose a b-tagger with --btag and its threshold with --btag-min "
            f"(btag= and btag_min= in Python), from {listing(sorted(taggers), 20)}"
        )

    def read(self, fetch: Fetch) -> Events:
        """Fetch and check the columns, and convert them to GeV."""
        scale = 1.0 if self.columns.unit == "GeV" else 1e-3
        pt = fetch(self.pt)
        if pt.ndim != 2:
            raise PairtonError(f"{self.pt} must hold a list of jets for each event")
        counts = list_lengths(pt)

        def per_jet(name: str) -> Array:
            return jet_column(fetch(name), counts, name)

        jets = {
            "pt": flat_values(pt, self.pt) * np.float64(scale),
            "eta": per_jet(self.eta),
            "phi": per_jet(self.phi),
        }
        fourth = per_jet(self.mass_or_energy) * np.float64(scale)
        with np.errstate(all="ignore"):  # bad jets are left out by the selection
            if not self.jets.find("mass"):
                fourth = vector.array(jets | {"E": fourth}).mass
            jets = {name: v.astype(np.float32) for name, v in (jets | {"mass": fourth}).items()}
            self._check_unit(jets["pt"], jets["mass"])
        tags = per_jet(self.tagger) if self.tagger else np.zeros(len(fourth))
        jets["btag"] = self._tags(tags, jets["pt"] > 0) if self.tagger else tags != 0
        for name, column in self.jet_inputs.items():
            jets[own_input(name)] = per_jet(column).astype(np.float32)

        columns = {
            own_input(name): event_column(fetch(column), len(counts), column)
            for name, column in self.event_inputs.items()
        }
        if self.leptons:
            columns |= lepton_columns(
                [_fetcher(c, fetch) for c in self.leptons], len(counts), scale
            )
        if self.met:
            for field, factor in (("pt", scale), ("phi", 1.0)):
                column = self.met.need(field)
                columns[f"met_{field}"] = factor * event_column(fetch(column), len(counts), column)
        return Events(counts, jets, columns)

    def _check_unit(self, pt: Array, mass: Array) -> None:
        real = np.isfinite(pt) & np.isfinite(mass) & (pt > 0)
        if not real.any():
            return
        typical = float(np.median(pt[real]))
        if not _TYPICAL_PT[0] < typical < _TYPICAL_PT[1]:
            unit = "MeV" if typical > _TYPICAL_PT[0] else "GeV"
            fix = (
                f"use --unit {unit} (unit= in Python)" if unit != self.columns.unit else "check it"
            )
            raise PairtonError(
                f"read as {self.columns.unit}, the typical {self.pt} is {typical:.3g} GeV; {fix}"
            )
        if np.median(mass[real] / pt[real]) > 20:
            raise PairtonError(f"{self.mass_or_energy} must have the same unit as {self.pt}")

    def _tags(self, values: Array, real: Array) -> Array:
        threshold, bit = self.columns.btag_min, self.columns.btag_bit
        if threshold is not None:
            return values >= threshold
        values = np.where(real & np.isfinite(values), values, 0)  # padding may hold anything
        from_delphes = self.tagger == self.jets.fields.get("BTag")
        if bit is None and not from_delphes and np.any((values != 0) & (values != 1)):
            raise PairtonError(
                f"{self.tagger} holds more than 0 and 1; give --btag-min if it is a score, or "
                "--btag-bit if it is a bit mask (btag_min= or btag_bit= in Python)"
            )
        if np.any(values < 0) or (values.dtype.kind == "f" and np.any(values != np.floor(values))):
            raise PairtonError(
                f"{self.tagger} is not a bit mask; give its threshold with --btag-min"
            )
        return (values.astype(np.int64) >> (bit or 0)) & 1 == 1


def _fetcher(collection: Collection, fetch: Fetch) -> Callable[[str], ak.Array | None]:
    def field(name: str) -> ak.Array | None:
        column = collection.need(name) if name in ("pt", "eta", "phi") else collection.find(name)
        return fetch(column) if column else None

    return field
