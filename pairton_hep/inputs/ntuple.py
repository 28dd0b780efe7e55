"""Stream events from a ROOT file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pairton_hep.common.errors import PairtonError
from pairton_hep.common.root_files import open_root, read_json, reading
from pairton_hep.inputs.columns import Fetch
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.labels import LabelReader
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration
from pairton_hep.inputs.reader import Reader
from pairton_hep.inputs.trees import TreeColumns, find_tree
from pairton_hep.inputs.weights import SAMPLE_KEY, check_has_detector_jets, has_parton_jets
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology

_SAMPLE_EVENTS = 2_000
_RECORD_CHUNK = 1_000  # a Delphes event has thousands of truth particles


class Ntuple:
    """An open tree of events; use it in a ``with`` statement."""

    def __init__(
        self,
        source: str | Path,
        options: InputOptions,
        topology: Topology,
        also: Sequence[str] = (),
    ) -> None:
        """`also` names further columns that will be fetched, which may be in other trees."""
        self.source = source
        with ExitStack() as stack, reading(source):
            self.file = stack.enter_context(open_root(source))
            self.tree = TreeColumns(self.file, find_tree(self.file, options.tree))
            self.entries = self.tree.entries
            self.description: dict[str, Any] = read_json(self.file, SAMPLE_KEY) or {}
            """How `pairton-hep simulate` made the file, if it did."""
            self.sample: Fetch = partial(self.tree.fetch, stop=_SAMPLE_EVENTS)
            """Fetches the first events."""
            self.reader = Reader(
                self.tree.names + self._named_in_other_trees(options, topology, also),
                options,
                topology,
                self.sample,
                self.tree.names_elsewhere,
            )
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _named_in_other_trees(
        self, options: InputOptions, topology: Topology, also: Sequence[str]
    ) -> list[str]:
        """The columns of each tree that an option names, as in ``tags.jet_btag``."""
        tagger = TaggerCalibration.load(options.tagger) if options.tagger else None
        also = [*also, *([*tagger.scores, tagger.btag] if tagger else [])]
        given = repr([*dict(options).values(), also, topology.jet_inputs, topology.event_inputs])
        named = [t for t in self.tree.other_trees if re.search(rf"['(|]{re.escape(t)}[./]", given)]
        return [column for tree in named for column in self.tree.names_in(tree)]

    def label_reader(self) -> LabelReader:
        with reading(self.source):
            made_for, topology = self.description.get("topology"), self.reader.topology
            if made_for and Topology.parse(made_for).nodes != topology.nodes:
                raise PairtonError(
                    f"its labels are for {made_for['name']}, not for {topology.name}"
                )
            in_part = getattr(self.reader.options, "partial", False) or self.reader.options.fatjets
            labels = LabelReader(self.reader, momenta=bool(in_part))
            labels.check_available()
            return labels

    def read(self, size: int, *, truth: bool = False) -> Iterator[tuple[Events, Fetch]]:
        """Events in order, `size` at a time or fewer, each with a way to fetch more of them."""
        labels = self.label_reader() if truth else None
        if labels and labels.reads_particles:
            size = min(size, _RECORD_CHUNK)
        has_tags = not has_parton_jets(self.description)  # theirs are drawn later
        for number, fetch in enumerate(self.tree.fetchers(size, self.reader.jets.pt_column)):
            with reading(self.source):
                events = self.reader.read(fetch, whole_sample=has_tags and number == 0)
                events = labels.labelled(events, fetch) if labels else events
            yield events, fetch

    def one_event(self, entry: int) -> Events:
        """With its truth, if the file has any that can be used."""
        if entry >= self.entries:
            raise PairtonError(f"{self.source}: has {self.entries} events, so no entry {entry}")
        fetch = partial(self.tree.fetch, start=entry, stop=entry + 1)
        with reading(self.source):
            self.reader.read(self.sample, whole_sample=True)  # one event is too few for its checks
            event = self.reader.read(fetch)
            with suppress(PairtonError):
                event = self.label_reader().labelled(event, fetch)
        return event

    def check_has_detector_jets(self) -> None:
        with reading(self.source):
            check_has_detector_jets(self.description)

    def labelled_chunks(self, size: int) -> Iterator[Events]:
        return (events for events, _ in self.read(size, truth=True))
