"""Present awkward arrays, such as NanoEvents, as the named columns that a `Layout` reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import awkward as ak
import vector

from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS

_VECTOR_ONLY = ("rho", "x", "px")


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
        for name, array in arrays.items():
            if not array.fields:
                self._getters[name] = partial(ak.Array, array)
            for field in array.fields:
                self._getters[f"{name}.{field}"] = partial(array.__getitem__, field)
            # vector may store other coordinates, or other names, and converts on demand.
            if (
                isinstance(array, vector.Lorentz)
                and "pt" not in array.fields
                and set(_VECTOR_ONLY) & set(array.fields)
            ):
                for field, generic in zip(KINEMATICS, ("rho", "eta", "phi", "tau"), strict=True):
                    self._getters[f"{name}.{field}"] = partial(getattr, array, generic)
        self.names = list(self._getters)

    @classmethod
    def of_events(cls, events: ak.Array, **more: ak.Array) -> ArrayColumns:
        """Every collection and flat branch of an array of whole events."""
        if not events.fields or events.ndim != 1:
            raise PairtonError(
                "give jets with pt, eta, phi and mass, or whole events that hold them"
            )
        return cls({field: events[field] for field in events.fields} | more)

    def fetch(self, name: str) -> ak.Array:
        return concrete(self._getters[name]())
