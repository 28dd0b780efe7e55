"""Named columns of events, from a file or from awkward arrays, and their flat NumPy form."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import awkward as ak
import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import Array

Fetch = Callable[[str], ak.Array]
"""Reads one column, for some range of events."""

_NUMBERED = re.compile(r"(?P<name>.*?jet)s?_?(?P<i>\d\d?)_?(?P<field>[a-z]\w*)", re.IGNORECASE)
_NUMBERED_LAST = re.compile(
    r"(?P<name>.*?jet)s?_?(?P<field>[a-z]\w*?)_?(?P<i>\d\d?)", re.IGNORECASE
)


def numbered_jets(columns: Iterable[str]) -> dict[str, list[str]]:
    """For ntuples with a column for each jet: ``jet_pt`` stands for ``jet1_pt``, ``jet2_pt``..."""
    columns = [column for column in columns if "jet" in column.lower()]
    for pattern in (_NUMBERED, _NUMBERED_LAST):
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for match in filter(None, map(pattern.fullmatch, columns)):
            found[f"{match['name']}_{match['field']}"][int(match["i"])] = match[0]
        lists = {
            name: [members[i] for i in sorted(members)]
            for name, members in found.items()
            if len(members) > 1 and min(members) <= 1 and max(members) - min(members) < len(members)
        }
        momenta = [name for name in lists if name.lower().endswith(("_pt", "_px"))]
        if momenta and not set(momenta) & set(columns):
            return lists
    return {}


def with_numbered_jets(fetch: Fetch, numbered: dict[str, list[str]]) -> Fetch:
    def fetch_or_stack(name: str) -> ak.Array:
        if name not in numbered:
            return fetch(name)
        return ak.Array(np.stack([ak.to_numpy(fetch(column)) for column in numbered[name]], 1))

    return fetch_or_stack


@dataclass(frozen=True)
class Lists:
    """A list of numbers for each event, in flat form."""

    counts: Array
    values: Array

    @classmethod
    def of(cls, array: ak.Array, name: str) -> Lists:
        """None becomes NaN or 0. A number for each event becomes a list of one."""
        layout = array.layout
        if isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy:
            offsets = np.asarray(layout.offsets)  # the usual case, without awkward's overhead
            counts = np.diff(offsets).astype(np.int64, copy=False)
            values = ak.to_numpy(layout.content)[offsets[0] : offsets[-1]]
        elif array.ndim == 1:
            counts, values = np.ones(len(array), np.int64), ak.to_numpy(array)
        else:
            counts = np.ma.filled(ak.to_numpy(ak.num(array, axis=1)), 0).astype(np.int64)
            values = ak.to_numpy(ak.flatten(array, axis=1))
        if values.dtype.kind not in "biuf" or values.ndim != 1:
            raise PairtonError(f"{name} must hold numbers, not {array.type.content}")
        if isinstance(values, np.ma.MaskedArray):
            values = values.filled(np.nan if values.dtype.kind == "f" else 0)
        return cls(counts, values)


def positions(counts: Array) -> Array:
    """Each object's position within its event."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def per_object(array: ak.Array, counts: Array, name: str, what: str = "jet") -> Array:
    """Flatten an array that must have one value for each jet, or other object."""
    lists = Lists.of(array, name)
    if not np.array_equal(lists.counts, counts):
        raise PairtonError(f"{name} must have one value for each {what}")
    return lists.values


def per_event(array: ak.Array, length: int, name: str) -> Array:
    """One number for each event. Delphes keeps such numbers in lists of one."""
    if array.ndim == 2 and not ak.any(ak.num(array) > 1):
        array = ak.firsts(array)
    if array.ndim != 1 or len(array) != length:
        raise PairtonError(f"{name} must have one value for each event")
    return np.ma.filled(ak.to_numpy(array).astype(np.float64), np.nan)
