"""SPANet's HDF5 layout: padded ``INPUTS``, and ``TARGETS`` that hold jet indices."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import awkward as ak
import h5py
import numpy as np

from pairton_hep.common.errors import PairtonError, listing
from pairton_hep.common.root_files import reading
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.reader import Reader
from pairton_hep.options import InputOptions
from pairton_hep.topology import JETS, Topology

_NOT_PRODUCTS = ("mask", "weight")
_LEPTON_TARGET = re.compile(r"l\d?|lep.*|e|el.*|mu.*|v|nu.*|met|neutrino", re.IGNORECASE)


class SpanetFile:
    """An open file; use it in a ``with`` statement."""

    def __init__(self, source: str | Path, options: InputOptions, topology: Topology) -> None:
        self.source = source
        self.description: dict[str, Any] = {}
        with reading(source):
            self._file = h5py.File(source)
            if not {"INPUTS", "TARGETS"} <= set(self._file):
                raise PairtonError("has no INPUTS and TARGETS groups; SPANet's layout is needed")
            inputs = self._file["INPUTS"]
            self._datasets = {f"{g}.{name}": inputs[g][name] for g in inputs for name in inputs[g]}
            if options.jets is None:
                options = options.updated(
                    jets=next((g for g in ("Source", "Momenta") if g in inputs), None)
                )
            sample = partial(self._fetch, slice(2_000))
            self.reader = Reader(self._datasets, options, topology, sample)
            self.entries: int = len(self._datasets[self.reader.jets.pt_column])
            self._targets = self._match_targets(topology)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def _fetch(self, rows: slice, name: str) -> ak.Array:
        return ak.Array(self._datasets[name][rows])

    def _match_targets(self, topology: Topology) -> dict[int, Any]:
        """A dataset for each slot. SPANet's names are free, but those of b-jets start with b."""
        groups = dict(self._file["TARGETS"].items())
        targets: dict[int, Any] = {}
        for root in (topology.nodes[i] for i in topology.roots):
            slots = sorted(root.slots, key=lambda slot: JETS.index(topology.slots[slot]))
            for name, group in groups.items():
                jets = _jet_targets(group)
                kinds = ["b" if jet.lower().startswith("b") else "jet" for jet in jets]
                if kinds == [topology.slots[slot] for slot in slots]:
                    targets |= {slot: group[jet] for slot, jet in zip(slots, jets, strict=True)}
                    del groups[name]
                    break
            else:
                raise PairtonError(f"none of its TARGETS ({listing(groups)}) fits a {root.kind}")
        return targets

    def labelled_chunks(self, size: int) -> Iterator[Events]:
        for start in range(0, self.entries, size):
            with reading(self.source):
                events = self._read(slice(start, start + size))
            yield events

    def _read(self, rows: slice) -> Events:
        events = self.reader.read(partial(self._fetch, rows), whole_sample=not rows.start)
        label = np.zeros(len(events.owner), np.int8)
        for slot, dataset in self._targets.items():
            index = dataset[rows].astype(np.int64)
            for name in dataset.parent:
                if name.lower() == "mask":  # false where the resonance is not to be trained on
                    index[dataset.parent[name][rows] == 0] = -1
            if np.any(index >= events.counts):
                raise PairtonError(f"{dataset.name} points past the last jet")
            label[(events.starts + index)[index >= 0]] = slot + 1
        return events.with_jets(label=label).keep_jets(events.jets["pt"] > 0)


def _jet_targets(group: Any) -> list[str]:
    """The names of a resonance's jets, the b-jets first."""
    names = [n for n in group if n.lower() not in _NOT_PRODUCTS and not _LEPTON_TARGET.fullmatch(n)]
    return sorted(names, key=lambda name: (not name.lower().startswith("b"), name))
