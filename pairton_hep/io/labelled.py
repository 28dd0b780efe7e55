"""Labelled samples: read any format that has truth, and write the flat one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import awkward as ak
import h5py
import numpy as np

from pairton_hep.errors import PairtonError, listing
from pairton_hep.events import Events
from pairton_hep.io.ntuple import SAMPLE_KEY, Ntuple
from pairton_hep.io.root import creating, is_url, reading
from pairton_hep.layout import Columns, Layout
from pairton_hep.topology import JETS, Topology

_BRANCHES = {
    "pt": ("pt", np.float32),
    "eta": ("eta", np.float32),
    "phi": ("phi", np.float32),
    "mass": ("m", np.float32),
    "btag": ("bTag", np.int8),
    "flavor": ("flavor", np.int8),
    "label": ("truthmatch", np.int8),
}


def open_labelled(
    source: str | Path, tree: str | None, columns: Columns, topology: Topology
) -> Ntuple | SpanetFile:
    if not is_url(source) and h5py.is_hdf5(source):
        return SpanetFile(source, columns, topology)
    return Ntuple(source, tree, columns, topology)


class SpanetFile:
    """SPANet's HDF5 layout: padded ``INPUTS``, and ``TARGETS`` that hold jet indices."""

    def __init__(self, source: str | Path, columns: Columns, topology: Topology) -> None:
        self.source = source
        self.description: dict[str, Any] = {}
        with reading(source):
            self._file = h5py.File(source)
            if not {"INPUTS", "TARGETS"} <= set(self._file):
                raise PairtonError("has no INPUTS and TARGETS groups; SPANet's layout is needed")
            inputs = self._file["INPUTS"]
            self._datasets = {f"{g}.{name}": inputs[g][name] for g in inputs for name in inputs[g]}
            if columns.jets is None and "Source" in inputs:
                columns = columns.model_copy(update={"jets": "Source"})
            self.layout = Layout(self._datasets, columns, topology)
            self.entries: int = len(self._datasets[self.layout.pt])
            self._targets = self._match_targets(topology)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def _match_targets(self, topology: Topology) -> dict[int, Any]:
        """A dataset for each slot. SPANet's names are free, but those of b-jets start with b."""
        groups = dict(self._file["TARGETS"].items())
        targets: dict[int, Any] = {}
        for root in (topology.nodes[i] for i in topology.roots):
            wanted = sorted(root.slots, key=lambda slot: JETS.index(topology.slots[slot]))
            for name, group in groups.items():
                products = sorted(set(group) - {"MASK", "mask"}, key=lambda p: (p[0] != "b", p))
                if [JETS[p[0] != "b"] for p in products] == [topology.slots[s] for s in wanted]:
                    targets |= {s: group[p] for s, p in zip(wanted, products, strict=True)}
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
        events = self.layout.read(lambda name: ak.Array(self._datasets[name][rows]))
        label = np.zeros(len(events.owner), np.int8)
        for slot, dataset in self._targets.items():
            index = dataset[rows]
            if np.any(index >= events.counts):
                raise PairtonError(f"{dataset.name} points past the last jet")
            label[(events.starts + index)[index >= 0]] = slot + 1
        mask = self.layout.jets.find("mask")
        real = self._datasets[mask][rows].ravel().astype(bool) if mask else events.jets["pt"] > 0
        return events.with_jets(label=label).keep_jets(real)


def write_labelled(path: Path, chunks: Iterable[Events], description: dict[str, Any]) -> int:
    """Write a flat ntuple with the branch names of the paper's data set; return its length."""
    entries = 0
    with creating(path) as file:
        for events in chunks:
            jets = {
                name: events.jets[key].astype(dtype) for key, (name, dtype) in _BRANCHES.items()
            }
            branches = {"jet": ak.unflatten(ak.zip(jets), events.counts)}
            branches |= {
                name: values.astype(np.float32)
                for name, values in events.columns.items()
                if name != "n_leptons"
            }
            if "Delphes" not in file:
                file.mktree("Delphes", {k: ak.type(v).content for k, v in branches.items()})
            if len(events):
                file["Delphes"].extend(branches)
            entries += len(events)
        file[SAMPLE_KEY] = json.dumps(description)
    return entries
