"""A checksum for each event, of the columns that its candidates were made from.

Being per event, it can be checked for any chunk, and it notices skimmed or reordered events.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import awkward as ak
import numpy as np

from pairton_hep.inputs.columns import Fetch, Lists, positions
from pairton_hep.inputs.events import Array

_ODD = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)


def _numbers(array: ak.Array) -> ak.Array:
    """One list of numbers for each event, also for Delphes' ``Tau[5]`` and its TLorentzVectors."""
    if array.fields:
        array = array["fE" if "fE" in array.fields else "t"]
    return ak.flatten(array, axis=2) if array.ndim == 3 else array


def event_checksums(columns: Iterable[str], fetch: Fetch, length: int) -> Array:
    """uint32 [events]. Values count as float32, so a change of type alone is no change."""
    total = np.zeros(length, np.uint32)
    counts, place = np.zeros(0, np.int64), np.zeros(0, np.uint32)
    for column in columns:
        lists = Lists.of(_numbers(fetch(column)), column)
        if not np.array_equal(lists.counts, counts):
            counts, place = lists.counts, positions(lists.counts).astype(np.uint32) * _ODD[1]
        with np.errstate(over="ignore"):
            mixed = lists.values.astype(np.float32).view(np.uint32)
        mixed += place + np.uint32(zlib.crc32(column.encode()))
        for multiplier in _ODD:
            mixed ^= mixed >> 15
            mixed *= multiplier
        filled = counts > 0
        starts = (np.cumsum(counts) - counts)[filled]
        total[filled] += np.add.reduceat(mixed, starts, dtype=np.uint32)
    return total
