"""From the columns of any ntuple to `Events`.

Files, NanoEvents and bare jet arrays all come through here, as a list of names such as ``Jet.PT``
or ``jet_pt``, and a function that fetches one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import awkward as ak
import numpy as np

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.inputs import btags, leptons
from pairton_hep.inputs.branch_names import BranchNames, Collection
from pairton_hep.inputs.columns import Fetch, numbered_jets, per_event, with_numbered_jets
from pairton_hep.inputs.events import Array, Events, own_input
from pairton_hep.inputs.large_jets import LargeJetReader
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration
from pairton_hep.inputs.objects import ObjectReader, kinematic_name
from pairton_hep.options import Cut, InputOptions
from pairton_hep.topology import Topology


class Reader:
    """Knows where an ntuple keeps what a topology needs.

    `elsewhere` lists further columns, of other trees. They are only suggested in error messages,
    for which `sample` fetches the first events of any column.
    """

    def __init__(
        self,
        columns: Iterable[str],
        options: InputOptions,
        topology: Topology,
        sample: Fetch,
        elsewhere: Callable[[], list[str]] = list,
    ) -> None:
        columns = list(columns)
        self._numbered = numbered_jets(columns)
        stacked = {column for members in self._numbered.values() for column in members}
        self.names = BranchNames([*(c for c in columns if c not in stacked), *self._numbered])
        self.options, self.topology = options, topology
        self._sample, self._elsewhere = self.stacking(sample), elsewhere

        self.jets = self._jet_reader()
        self.calibration = TaggerCalibration.load(options.tagger) if options.tagger else None
        tagging = self.calibration.with_its_tag(options) if self.calibration else options
        self.tagger = btags.Tagger.choose(self.names, self.jets.collection, tagging, self._taggers)
        scores = self.calibration.scores if self.calibration else ()
        self._scores = [self.jet_column(name, "tagger") for name in scores]
        self.large_jets = LargeJetReader(self.names, options) if options.fatjets else None
        self._jet_inputs = {n: self._input(n, self.jets.collection) for n in topology.jet_inputs}
        self._event_inputs = {name: self._input(name, None) for name in topology.event_inputs}
        self.leptons = leptons.LeptonReader(self.names, options)
        if topology.leptons and not self.leptons.readers:
            raise PairtonError(f"{topology.name} needs leptons; name them with {option('leptons')}")
        self.met = None
        if "neutrino" in topology.leptons:
            self.met = leptons.MissingMomentumReader(self.names, options)
        self.cleans_jets = bool(self.leptons.readers) and bool(
            options.default_cuts or options.leptons or options.lepton_cut
        )

    def stacking(self, fetch: Fetch) -> Fetch:
        """A `fetch` that also has the lists that stand for ``jet1_pt``, ``jet2_pt`` and so on."""
        return with_numbered_jets(fetch, self._numbered)

    def stored_as(self, column: str, per_jet: ak.Array) -> list[tuple[str, ak.Array]]:
        """The file's columns behind one of the jets', each with its part of a per-jet array."""
        if column not in self._numbered:
            return [(column, per_jet)]
        return [(stored, per_jet[:, i]) for i, stored in enumerate(self._numbered[column])]

    @property
    def depends_on_jet_scale(self) -> bool:
        """Whether scaled jets must be read again, because cuts or ratios follow from their pT."""
        return bool(self.calibration or self.jets.cuts)

    def field_name(self, column: str) -> str:
        """A column of the jets without their prefix, so that it is found under any other."""
        return next((k for k, v in self.jets.collection.fields.items() if v == column), column)

    def usual_tag(self) -> str | None:
        return btags.usual_tag(self.jets.collection)

    def _jet_reader(self) -> ObjectReader:
        collection, options = self.names.jets(self.options.jets), self.options
        cuts = [Cut.parse(text) for text in options.jet_cut]
        for cut in cuts:
            if not (
                kinematic_name(cut.field, collection) or self.names.find(cut.field, collection)
            ):
                raise PairtonError(
                    f"{option('jet_cut')}: {collection.name} has no field {cut.field}, only "
                    f"{listing(collection.fields, 40)}"
                )
        reader = ObjectReader(self.names, collection, options.unit, "jet")
        return reader.selecting(self.names.family.jet_flags, cuts, defaults=options.default_cuts)

    def jet_column(self, name: str, named_by: str) -> str:
        """The column of a per-jet field that the option `named_by` asks for."""
        if column := self.names.find(name, self.jets.collection):
            return column
        jets = self.jets.collection
        raise PairtonError(
            f"{option(named_by)}: {jets.name} has no field {name}, only {listing(jets.fields, 40)}"
        )

    def _input(self, name: str, collection: Collection | None) -> str:
        if column := self.names.find(name, collection):
            return column
        where = f"each jet of {collection.name}" if collection else "each event"
        raise PairtonError(f"the model needs the input {name} for {where}; add that column")

    def _taggers(self) -> list[str]:
        def among(columns: Iterable[str]) -> list[str]:
            jets, family = self.jets.collection, self.names.family
            return btags.usable_taggers(columns, jets, family, self._sample)

        return among(self.jets.collection.fields.values()) or among(self._elsewhere())

    def read(self, fetch: Fetch, *, whole_sample: bool = False) -> Events:
        """Fetch and check the columns. The result keeps every jet, with the cuts as its ``mask``.

        `whole_sample` says that these events were not picked by the user, so that a tagger which
        tags none of them is suspect.
        """
        fetch = self.stacking(fetch)
        events = self.jets.read(fetch)
        events = events.with_jets(btag=self._tags(fetch, events, whole_sample))
        for name, column in self._jet_inputs.items():
            values = self.jets.column(fetch, column, events).astype(np.float32)
            events = events.with_jets(**{own_input(name): values})
        if self.calibration:
            scores = [self.jets.column(fetch, column, events) for column in self._scores]
            events = events.with_jets(**self.calibration.ratios(events, scores))
        large = self.large_jets.read(fetch, len(events)) if self.large_jets else None
        if (passing := self.jets.passing(fetch, events)) is not None:
            events = events.masking(passing)

        columns = {
            own_input(name): per_event(fetch(column), len(events), column)
            for name, column in self._event_inputs.items()
        }
        if self.cleans_jets or self.topology.leptons:
            isolated = self.leptons.read(fetch, len(events))
            if self.cleans_jets and isolated.counts.any():
                events = events.masking(~leptons.near_any(events, isolated, leptons.CLEARANCE))
                if large is not None:
                    large = large.masking(
                        ~leptons.near_any(large, isolated, self.options.fatjet_radius)
                    )
            if self.topology.leptons:
                columns |= leptons.lepton_columns(isolated)
        if self.met:
            columns |= self.met.read(fetch, len(events))
        return replace(events, columns=columns, large_jets=large)

    def _tags(self, fetch: Fetch, events: Events, whole_sample: bool) -> Array:
        real = events.jets["pt"] > 0
        if self.tagger.column is None:
            return np.zeros_like(real)
        values = self.jets.column(fetch, self.tagger.column, events)
        if self.tagger.is_unfilled(values[real], whole_sample=whole_sample):
            raise PairtonError(
                f"{self.tagger.column} has the same value for every jet, as if it was never "
                f"filled; {btags.advice(self.jets.collection, self._taggers())}"
            )
        return self.tagger.tags(values, real)

    def describe_tags(self) -> str:
        ratios = f", with likelihood ratios from {', '.join(self._scores)}" if self._scores else ""
        return f"{self.tagger}{ratios}"

    def describe_cuts(self) -> list[str]:
        """The flags and cuts that apply to the jets, and those that define the leptons."""

        def of(reader: ObjectReader) -> list[str]:
            return [flag.name for flag in reader.flags] + [str(cut) for cut in reader.cuts]

        lines = of(self.jets)
        if self.cleans_jets or self.topology.leptons:
            names = [
                reader.collection.name + (f" ({', '.join(of(reader))})" if of(reader) else "")
                for reader in self.leptons.readers
            ]
            lines.append(f"ΔR > {leptons.CLEARANCE} from leptons: {', '.join(names)}")
        return lines
