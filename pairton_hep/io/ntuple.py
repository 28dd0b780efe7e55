"""Stream events from a TTree or an RNTuple."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import awkward as ak
import numpy as np

from pairton_hep.arrays import jet_column
from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.root import find_tree, open_root, read_json, reading
from pairton_hep.layout import Columns, Fetch, Layout
from pairton_hep.topology import Topology
from pairton_hep.truth import Particles, label_jets

SAMPLE_KEY = "PairtonSample"
_RECORDS = (
    ("Particle.PID", "Particle.M1", "Particle.Eta", "Particle.Phi", "Particle.D1"),
    ("GenPart_pdgId", "GenPart_genPartIdxMother", "GenPart_eta", "GenPart_phi"),
)
_RECORD_CHUNK = 1_000  # a Delphes event has thousands of truth particles


class Ntuple:
    """An open tree of events; use it in a ``with`` statement."""

    def __init__(
        self, source: str | Path, tree: str | None, columns: Columns, topology: Topology
    ) -> None:
        self.source = source
        with ExitStack() as stack, reading(source):
            self.file = stack.enter_context(open_root(source))
            self.tree_name = find_tree(self.file, tree)
            self._tree = self.file[self.tree_name]
            self._is_rntuple = not hasattr(self._tree, "common_entry_offsets")
            if self._is_rntuple:
                self._branches: dict[str, Any] = dict.fromkeys(_field_names(self._tree))
            else:
                # Where a name is used twice the first one counts, as in ROOT.
                self._branches = {b.name: b for b in reversed(self._tree.values(recursive=True))}
            self.layout = Layout(self._branches, columns, topology)
            self.entries: int = self._tree.num_entries
            self.uuid = str(self.file.file.uuid)
            self.description: dict[str, Any] = read_json(self.file, SAMPLE_KEY) or {}
            """How `pairton-hep simulate` made the file, if it did."""
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def fetch(self, name: str, start: int = 0, stop: int | None = None) -> ak.Array:
        branch = self._tree[name] if self._is_rntuple else self._branches[name]
        return branch.array(entry_start=start, entry_stop=stop)

    def chunks(self, size: int) -> Iterator[Events]:
        """Events in order, `size` at a time or fewer."""
        for fetch in self._fetchers(size):
            with reading(self.source):
                events = self.layout.read(fetch)
            yield events

    def labelled_chunks(self, size: int) -> Iterator[Events]:
        """The same with their truth, from ``truthmatch`` or else from the generator record."""
        label, flavor = self.layout.jets.find("label"), self.layout.jets.find("flavor")
        record = next((r for r in _RECORDS if set(r) <= set(self._branches)), None)
        topology = self.layout.topology
        if not label and not record:
            raise PairtonError(
                f"{self.source}: has no truth; jet_truthmatch, Delphes' Particle or NanoAOD's "
                "GenPart is needed"
            )
        for fetch in self._fetchers(size if label else min(size, _RECORD_CHUNK)):
            with reading(self.source):
                events = self.layout.read(fetch)
                if label:
                    truth = {"label": self._checked(events, fetch, label)}
                else:
                    truth = {"label": label_jets(events, particles(fetch, record or ()), topology)}
                if flavor:
                    truth["flavor"] = np.abs(jet_column(fetch(flavor), events.counts, flavor))
            yield events.with_jets(**truth)

    def _checked(self, events: Events, fetch: Fetch, column: str) -> Any:
        topology = self.layout.topology
        made_for = self.description.get("topology")
        if made_for and Topology.parse(made_for).nodes != topology.nodes:
            raise PairtonError(f"its labels are for {made_for['name']}, not for {topology.name}")
        label = np.maximum(jet_column(fetch(column), events.counts, column), 0).astype(np.int64)
        slots = len(topology.slots)
        if np.any(label > slots):
            raise PairtonError(f"{column} goes above {slots}, so it is not for {topology.name}")
        # A label that two jets share identifies neither.
        key = events.owner * (slots + 1) + label
        return np.where(np.bincount(key)[key] == 1, label, 0).astype(np.int8)

    def _fetchers(self, size: int) -> Iterator[Fetch]:
        """Read whole baskets and hand out slices, so that no basket is decompressed many times."""
        if self._is_rntuple:
            edges = [cluster.num_first_entry for cluster in self._tree.cluster_summaries]
        else:
            edges = self._branches[self.layout.pt].entry_offsets
        starts = [0]
        for previous, edge in pairwise([*edges, self.entries]):
            if edge - starts[-1] > size and previous > starts[-1]:
                starts.append(previous)
        for start, stop in pairwise([*starts, self.entries]):
            held: dict[str, ak.Array] = {}
            for first in range(0, stop - start, size):
                yield partial(self._slice, held, start, stop, slice(first, first + size))

    def _slice(
        self, held: dict[str, ak.Array], start: int, stop: int, rows: slice, name: str
    ) -> ak.Array:
        if name.startswith("Particle."):  # its baskets are far smaller than those of the jets
            return self.fetch(name, start + rows.start, min(start + rows.stop, stop))
        if name not in held:
            held[name] = self.fetch(name, start, stop)
        return held[name][rows]


def _field_names(rntuple: Any) -> Iterator[str]:
    """Its columns. Asking every field of a NanoAOD for subfields would take ten seconds."""
    for field in rntuple.fields:
        if re.search(r"\b(u?int\d+_t|float|double|bool|char)\W*$", field.typename):
            yield field.name
        elif not field.name.startswith("_"):
            yield from (f"{field.name}.{name}" for name in field.keys(full_paths=False))


def particles(fetch: Fetch, names: tuple[str, ...]) -> Particles:
    arrays = [fetch(name) for name in names]
    flat = [ak.to_numpy(ak.flatten(array)) for array in arrays]
    return Particles(ak.to_numpy(ak.num(arrays[0])), *flat)
