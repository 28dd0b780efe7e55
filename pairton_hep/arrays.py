"""From awkward arrays, such as NanoEvents, to named and checked NumPy columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
import vector

from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS, Array


def is_lazy(array: Any) -> bool:
    """Whether this is a dask-awkward array."""
    return hasattr(array, "map_partitions")


def is_tracer(array: ak.Array) -> bool:
    """Whether dask-awkward is only asking which columns are read and what type comes out."""
    return ak.backend(array) == "typetracer"


def concrete(array: Any) -> ak.Array:
    """The array itself or, for a tracer, an empty one; that marks its columns as needed."""
    return ak.typetracer.length_zero_if_typetracer(ak.Array(array))


def like(result: ak.Array, given: ak.Array) -> ak.Array:
    """A result as a tracer, if that is what was given."""
    if is_tracer(given):
        return ak.Array(result.layout.to_typetracer(forget_length=True), behavior=result.behavior)
    return result


class ArrayColumns:
    """``{"Jet": jets}`` has the columns ``Jet.pt`` and so on. Nothing is read until fetched."""

    def __init__(self, arrays: Mapping[str, ak.Array]) -> None:
        self._getters: dict[str, Callable[[], ak.Array]] = {}
        self.paths: dict[str, tuple[str, ...]] = {}
        """Where each stored column is, for ``ak.with_field``."""
        for name, array in arrays.items():
            for path in [(field,) for field in array.fields] or [()]:
                # coffea's BaseSchema has Delphes' leaves as Jet/Jet.PT.
                column = (
                    ".".join((name, *path))
                    .rpartition("/")[2]
                    .replace(f"{name}.{name}.", f"{name}.")
                )
                self._getters[column] = partial(array.__getitem__, path[0] if path else ...)
                self.paths[column] = (name, *path)
            # vector may store other coordinates, or other names, and converts on demand.
            if isinstance(array, vector.Lorentz) and not {"pt", "PT"} & set(array.fields):
                for field, generic in zip(KINEMATICS, ("rho", "eta", "phi", "tau"), strict=True):
                    self._getters[f"{name}.{field}"] = partial(getattr, array, generic)
        self.names = list(self._getters)

    @classmethod
    def of_events(cls, events: ak.Array, more: Mapping[str, ak.Array]) -> ArrayColumns:
        """Every collection and flat branch of an array of whole events, and some more."""
        if not events.fields or events.ndim != 1:
            raise PairtonError("give jets with pt, eta, phi and mass, or events that hold them")
        return cls({field: events[field] for field in events.fields} | dict(more))

    def fetch(self, name: str) -> ak.Array:
        return concrete(self._getters[name]())


def list_lengths(array: ak.Array) -> Array:
    return np.ma.filled(ak.to_numpy(ak.num(array, axis=1)), 0).astype(np.int64)


def flat_values(array: ak.Array, name: str) -> Array:
    """The numbers of a jagged array. None becomes NaN, which the selection leaves out."""
    values = ak.to_numpy(ak.flatten(array, axis=1))
    if values.dtype.kind not in "biuf":
        raise PairtonError(f"{name} must hold numbers, not {values.dtype}")
    if isinstance(values, np.ma.MaskedArray):
        return values.filled(np.nan if values.dtype.kind == "f" else 0)
    return values


def jet_column(array: ak.Array, counts: Array, name: str) -> Array:
    """Flatten an array that must have one value for each jet."""
    if array.ndim != 2 or not np.array_equal(list_lengths(array), counts):
        raise PairtonError(f"{name} must have one value for each jet")
    return flat_values(array, name)


def event_column(array: ak.Array, length: int, name: str) -> Array:
    """One number for each event. Delphes keeps such numbers in lists of one."""
    if array.ndim == 2 and not ak.any(ak.num(array) > 1):
        array = ak.firsts(array)
    if array.ndim != 1 or len(array) != length:
        raise PairtonError(f"{name} must have one value for each event")
    return np.ma.filled(ak.to_numpy(array).astype(np.float64), np.nan)


def jet_mask(mask: ak.Array, counts: Array) -> Array:
    values = jet_column(concrete(mask), counts, "the jet mask")
    if values.dtype != bool:
        raise PairtonError("the jet mask must be true or false for each jet")
    return values
