"""Find the generator's event weight, and its sum before any skim."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import awkward as ak

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import open_root, read_json, reading
from pairton_hep.inputs import families
from pairton_hep.inputs.branch_names import BranchNames
from pairton_hep.inputs.columns import Fetch, per_event
from pairton_hep.inputs.events import Array

SAMPLE_KEY = "PairtonSample"
"""Under this key ``simulate`` stores how it made a file, with its cross-section."""


def generator_weights(names: BranchNames, fetch: Fetch, length: int) -> Array | None:
    """The first column with one of the usual names, or None.

    Data sometimes has that column too, filled with zeros. That counts as having none.
    """
    for column in filter(None, map(names.find, names.family.weights)):
        array = fetch(column)
        # In a list of weights, the first is the nominal one.
        weights = per_event(ak.firsts(array) if array.ndim == 2 else array, length, column)
        return weights if weights.any() or not length else None
    return None


def check_unweighted(names: BranchNames, fetch: Fetch) -> None:
    """Before every event counts 1, ask about columns that look like weights."""
    if names.family.has_other_weights or any(map(names.find, names.family.weights)):
        return
    alike = [c for c in names.columns if families.WEIGHT_LIKE.search(c) and fetch(c).ndim == 1]
    alike = [c for c in alike if c.removeprefix("n") == c or c[1:] not in names.columns]  # counters
    if alike:
        raise PairtonError(
            f"choose the event weight with {option('weight')}, from {listing(alike)}; or use "
            f"{option('weight', 'none')} to count events"
        )


def has_parton_jets(description: Mapping[str, Any]) -> bool:
    """Whether a sample is of the fast mode, and carries a detector response still to be applied."""
    return "response" in description


def check_has_detector_jets(description: Mapping[str, Any]) -> None:
    if has_parton_jets(description):
        raise PairtonError(
            "holds parton jets for training; to analyse a fast sample, simulate it with --smeared"
        )


@dataclass(frozen=True)
class FileRecord:
    """What a file says about the sample that it was made from."""

    description: dict[str, Any]
    """That of ``simulate``, or empty."""
    sum_of_weights: float | None
    """The generator's, before any skim."""
    entries: int

    @staticmethod
    def of(metadata: Mapping[str, Any]) -> FileRecord | None:
        """Of the file that a chunk of coffea's ``Runner`` comes from."""
        if not {"filename", "treename", "fileuuid"} <= set(metadata):
            return None
        return _record(metadata["filename"], metadata["treename"], str(metadata["fileuuid"]))

    def share(self, events: int) -> float | None:
        """The part of the sum before the skim that falls to so many of the file's events."""
        return (
            None
            if self.sum_of_weights is None
            else self.sum_of_weights * events / max(self.entries, 1)
        )


@lru_cache(maxsize=64)
def _record(source: str, tree: str, _uuid: str) -> FileRecord:
    with open_root(source) as file, reading(source):
        description = read_json(file, SAMPLE_KEY) or {}
        if "sum_of_weights" in description:
            return FileRecord(description, description["sum_of_weights"], description["kept"])
        for name, branch in filter(None, (family.sum_of_weights for family in families.FAMILIES)):
            if name in file and branch in file[name].keys():
                total = float(ak.sum(file[name][branch].array()))
                return FileRecord(description, total, file[tree].num_entries)
    return FileRecord(description, None, 0)
