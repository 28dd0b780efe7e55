"""Read the truth: each jet's origin, from ``truthmatch`` or else from the generator's particles."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs import families
from pairton_hep.inputs.columns import Fetch, Lists
from pairton_hep.inputs.events import KINEMATICS, Array, Events
from pairton_hep.inputs.objects import GEV
from pairton_hep.inputs.reader import Reader
from pairton_hep.inputs.truth import Particles, Quarks, label_jets, label_large_jets


class LabelReader:
    def __init__(self, reader: Reader, *, momenta: bool = False) -> None:
        """`momenta` asks for the true quarks' four-momenta too, where the file has them."""
        self.reader, self.topology, names = reader, reader.topology, reader.names
        self._label = reader.jets.collection.find("label")
        self._flavor = reader.jets.collection.find("flavor")
        self._quarks = names.first_of([families.QUARKS])
        self._needs_quarks = not self._label or reader.large_jets is not None
        self._compares = momenta and self._quarks is not None
        wanted = {**names.family.record, **(names.family.record_momenta if momenta else {})}
        self._record = {
            field: found for field, name in wanted.items() if (found := names.find(name))
        }
        self.reads_particles = self._needs_quarks and not self._quarks
        self.available = not self.reads_particles or {"pdg_id", "mother", "eta", "phi"} <= set(
            self._record
        )

    def check_available(self) -> None:
        if not self.available:
            simple = "quark_pt, _eta, _phi and _m" if self.reader.large_jets else "jet_truthmatch"
            raise PairtonError(
                f"has no truth; {simple}, Delphes' Particle or NanoAOD's GenPart is needed"
            )

    def labelled(self, events: Events, fetch: Fetch) -> Events:
        """The events with each jet's ``label`` and, where the file has it, its ``flavor``."""
        self.check_available()
        fetch, column = self.reader.stacking(fetch), self.reader.jets.column
        quarks = self._read_quarks(fetch) if self._needs_quarks or self._compares else None
        if self._label:
            events = events.with_jets(
                label=self._checked(column(fetch, self._label, events), events)
            )
        elif quarks:
            real = events.jets["pt"] > 0
            label = np.zeros(len(real), np.int8)
            label[real] = label_jets(events.keep_jets(real), quarks)
            events = events.with_jets(label=label)
        if self._flavor:
            events = events.with_jets(flavor=np.abs(column(fetch, self._flavor, events)))
        if quarks and (large := events.large_jets) is not None:
            radius = self.reader.options.fatjet_radius
            large = large.with_jets(label=label_large_jets(large, quarks, self.topology, radius))
            events = replace(events, large_jets=large)
        return (
            replace(events, quarks=np.stack(list(vars(quarks).values()), -1)) if quarks else events
        )

    def _read_quarks(self, fetch: Fetch) -> Quarks:
        if not self._quarks:
            return Quarks.of(read_particles(fetch, self._record), self.topology)
        slots, columns = len(self.topology.slots), []
        for field in KINEMATICS:
            lists = Lists.of(fetch(self._quarks.need(field)), self._quarks.need(field))
            if np.any(lists.counts != slots):
                raise PairtonError(f"{self._quarks.name} must have {slots} entries in each event")
            scale = GEV[self.reader.options.unit] if field in ("pt", "mass") else 1.0
            columns.append(scale * lists.values.reshape(-1, slots))
        return Quarks(*columns)

    def _checked(self, stored: Array, events: Events) -> Array:
        label = np.where(events.jets["pt"] > 0, np.maximum(stored, 0), 0).astype(np.int64)
        slots = len(self.topology.slots)
        if np.any(label > slots):
            raise PairtonError(
                f"{self._label} goes above {slots}, so it is not for {self.topology.name}"
            )
        # A label that two jets share identifies neither.
        key = events.owner * (slots + 1) + label
        return np.where(np.bincount(key)[key] == 1, label, 0).astype(np.int8)


def read_particles(fetch: Fetch, columns: dict[str, str]) -> Particles:
    lists = {field: Lists.of(fetch(column), column) for field, column in columns.items()}
    return Particles(lists["pdg_id"].counts, **{k: v.values for k, v in lists.items()})
