"""Awkward arrays, such as NanoEvents, as named columns. They may be dask-awkward's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import awkward as ak
import vector

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.columns import per_object
from pairton_hep.inputs.events import KINEMATICS, Array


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
        self.arrays = dict(arrays)
        self._getters: dict[str, Callable[[], ak.Array]] = {}
        self._fetched: dict[str, ak.Array] = {}
        self.paths: dict[str, tuple[str, ...]] = {}
        """Where each stored column is, for ``ak.with_field``."""
        for name, array in arrays.items():
            for path in [(field,) for field in array.fields] or [()]:
                column = _column_name(name, *path)
                self._getters[column] = partial(array.__getitem__, path[0] if path else ...)
                self.paths[column] = (name, *path)
            # vector may store other coordinates, or other names, and converts on demand.
            if isinstance(array, vector.Lorentz) and not {"pt", "PT", "MET"} & set(array.fields):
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
        if name not in self._fetched:
            self._fetched[name] = concrete(self._getters[name]())
        return self._fetched[name]


def _column_name(collection: str, field: str | None = None) -> str:
    """As in the file. coffea's BaseSchema has Delphes' leaves as ``Jet/Jet.PT``."""
    name = collection if field is None else f"{collection}.{field}"
    return name.rpartition("/")[2].replace(f"{collection}.{collection}.", f"{collection}.")


def matched_leptons(jets: ak.Array, needed: set[str]) -> dict[str, ak.Array]:
    """The electrons and muons that the jets of NanoEvents' NanoAOD schema link to.

    They let the jets alone, without their events, be cleaned of isolated leptons.
    """
    found = {}
    for name, link in (("Electron", "electron"), ("Muon", "muon")):
        if f"{link}IdxG" in jets.fields and "@events_factory" in (jets.attrs or ()):
            linked = getattr(jets, f"matched_{link}s")
            fields = {f: ak.flatten(linked[f], axis=2) for f in linked.fields if f in needed}
            found[name] = ak.zip(fields)
    return found


def jet_mask(mask: ak.Array, counts: Array) -> Array:
    values = per_object(concrete(mask), counts, "the jet mask")
    if values.dtype != bool:
        raise PairtonError("the jet mask must be true or false for each jet")
    return values
