"""The arrays that a user passes to `Pairton`: jets or events, and tags, leptons and the like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs import families
from pairton_hep.inputs.awkward_arrays import ArrayColumns, is_lazy, jet_mask, matched_leptons
from pairton_hep.inputs.btags import GIVEN_TAGS
from pairton_hep.inputs.columns import Lists
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.labels import LabelReader
from pairton_hep.inputs.leptons import GIVEN_LEPTONS
from pairton_hep.inputs.reader import Reader
from pairton_hep.options import Cut, InputOptions, Options
from pairton_hep.topology import Topology

_JETS, _MASK, _MET, _LARGE_JETS = "the jets", "the jet mask", "the missing momentum", "fatjets"


def _is_name(value: Any) -> bool:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str | None)


def separate_arrays(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split keywords into named arrays, and options that refer to the arrays by those names."""
    arrays, options = {}, dict(given)
    for key, name in (("btag", GIVEN_TAGS), ("met", _MET), ("fatjets", _LARGE_JETS)):
        if not _is_name(given.get(key)):
            arrays[name], options[key] = given[key], name
    if not _is_name(leptons := given.get("leptons")):
        several = leptons if isinstance(leptons, Sequence) else [leptons]
        named = {f"{GIVEN_LEPTONS}{number}": these for number, these in enumerate(several)}
        arrays, options["leptons"] = arrays | named, tuple(named)
    return arrays, options


def _is_one_event(jets: Any) -> bool:
    """``events[1]`` is a record. ``events.Jet[1]`` is a list of jets, which hold no lists."""
    if isinstance(jets, ak.Record):
        return True
    has_direction = {"eta", "Eta", "pz", "z"} & set(jets.fields)
    return jets.ndim == 1 and bool(has_direction) and jets[has_direction.pop()].ndim == 1


def _as_events(value: Any) -> ak.Array:
    """What belongs to one event, as an array of length one."""
    if isinstance(value, ak.Record):
        at = value.layout.at
        return ak.Array(value.layout.array[at : at + 1], behavior=value.behavior)
    return ak.unflatten(value, [len(value)]) if hasattr(value, "__len__") else ak.Array([value])


@dataclass(frozen=True)
class Arguments:
    arrays: dict[str, Any]
    """By name; the jets or the events come first."""
    options: dict[str, Any] = field(default_factory=dict)
    one_event: bool = False

    @classmethod
    def of(
        cls, jets: Any, mask: Any, inputs: Mapping[str, Any], keywords: Mapping[str, Any]
    ) -> Arguments:
        arrays, options = separate_arrays(keywords)
        arrays = {_JETS: jets, _MASK: mask} | arrays | dict(inputs)
        arrays = {name: array for name, array in arrays.items() if array is not None}
        if is_lazy(jets):
            return cls(arrays, options)
        try:
            arrays[_JETS] = jets if isinstance(jets, ak.Record) else ak.Array(jets)
            one_event = _is_one_event(arrays[_JETS])
            convert = _as_events if one_event else ak.Array
            return cls({name: convert(a) for name, a in arrays.items()}, options, one_event)
        except (TypeError, ValueError) as error:
            raise PairtonError("give the jets, and all that goes with them, as arrays") from error

    def read(self, options: Options, topology: Topology, *, any_truth: bool = False) -> Events:
        """With the truth if `options` ask for it or, given `any_truth`, if there is some."""
        others = dict(self.arrays)
        jets, mask = others.pop(_JETS), others.pop(_MASK, None)
        if jets.ndim == 2:
            if not options.leptons and (options.default_cuts or options.lepton_cut):
                others |= {} if topology.leptons else matched_leptons(jets, _lepton_fields(options))
            table, options = ArrayColumns({"Jet": jets} | others), options.updated(jets="Jet")
        else:
            table = ArrayColumns.of_events(jets, others)
        reader = Reader(table.names, options, topology, table.fetch)
        events = reader.read(table.fetch)
        if options.truth or (any_truth and LabelReader(reader).available):
            events = LabelReader(reader).labelled(events, table.fetch)
        return events if mask is None else events.masking(jet_mask(mask, events.counts))


def _lepton_fields(options: InputOptions) -> set[str]:
    flagged = {name for flag in families.NANOAOD.lepton_flags for name in flag.fields}
    return {"pt", "eta", "phi", *flagged, *(Cut.parse(text).field for text in options.lepton_cut)}


def flat_assignment(assignment: Any, events: Events, slots: int) -> Array:
    """[events, slots]: a user's jet indices as positions among the flat jets; -1 for no list."""
    lists = Lists.of(ak.Array(assignment), "the assignment")
    if len(lists.counts) != len(events) or not np.isin(lists.counts, (0, slots)).all():
        raise PairtonError(f"the assignment must have {slots} jet indices for each event, or none")
    given, index = lists.counts > 0, lists.values.reshape(-1, slots)
    inside = (index >= 0) & (index < events.counts[given, None]) & (index == np.floor(index))
    if not inside.all() or np.any(np.diff(np.sort(index, axis=1), axis=1) == 0):
        raise PairtonError("the assignment's indices must be those of different jets of its event")
    result = np.full((len(events), slots), -1)
    result[given] = index + events.starts[given, None]
    return result
