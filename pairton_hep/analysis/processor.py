"""`PairtonProcessor`: a whole analysis in one pass, for coffea's ``Runner``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from coffea import processor

from pairton_hep.analysis import filling, reruns
from pairton_hep.analysis.filling import CUTS, Entries
from pairton_hep.analysis.histograms import Observable, standard_observables
from pairton_hep.analysis.results import NOMINAL
from pairton_hep.analysis.systematics import Variation
from pairton_hep.analysis.views import Rule, View
from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import reading
from pairton_hep.inputs import weights as generator
from pairton_hep.inputs.awkward_arrays import concrete, is_lazy, jet_mask, like
from pairton_hep.inputs.columns import per_event
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.labels import LabelReader
from pairton_hep.outputs.candidates import Candidates
from pairton_hep.reconstruct import Pairton

Function = Callable[..., Any]
"""A user's function of the events, or of the events and their candidates."""


@dataclass(frozen=True)
class _Selected:
    """One jet variation, or the nominal events, before the network."""

    name: str
    view: View
    seen: reruns.Seen
    cuts: list[Array]
    """Whether each event passes the selection, has enough jets, and has enough b-tags."""


class PairtonProcessor(processor.ProcessorABC):
    """Reconstructs events and fills weighted histograms, each with a ``systematic`` axis.

    The network runs again for each jet variation, but not for a region or a weight. Under a
    variation, all functions see the varied jets and missing momentum.

    Parameters
    ----------
    model, **options
        As for `Pairton.load`. ``btag``, ``jets``, ``fatjets``, ``leptons`` and ``met`` may also be
        functions of the events, such as one that returns corrected jets.
    jet_mask, event_selection
        Functions of the events. Rejected events skip the network.
    weight
        A column's name, ``"none"``, or a function of the events, or of the events and the
        candidates. It may return coffea's ``Weights``, whose variations join the axis
        ``systematic``. By default the generator's weight, or 1 where there is none, as in data.
    variations
        Names and functions, such as ``{"jes_up": JetScale(1.03)}``.
    regions
        Names and functions of the events and the candidates. Histograms get an axis ``region``.
    histograms
        Your own: names, each with an axis and a function of the events and the candidates. For
        several axes, give a list of them and return a list of arrays.
    binning
        Other axes for the standard histograms, by their names.
    min_btags, min_prob
        Cuts on the number of tagged, selected jets, and on the event's probability.
    columns
        Also return the nominal candidates of every event, by file.
    """

    def __init__(
        self,
        model: str | Path = "ttbar",
        *,
        jet_mask: Rule | None = None,
        event_selection: Rule | None = None,
        weight: str | Function | None = None,
        variations: Mapping[str, Variation] | None = None,
        regions: Mapping[str, Function] | None = None,
        histograms: Mapping[str, tuple[Any, Function]] | None = None,
        binning: Mapping[str, Any] | None = None,
        min_btags: int = 0,
        min_prob: float = 0.0,
        columns: bool = False,
        **options: Any,
    ) -> None:
        if variations and NOMINAL in variations:
            raise PairtonError("'nominal' is always filled; give that variation another name")
        names = ("btag", "jets", "fatjets", "leptons", "met")
        self.rules = {name: options.pop(name) for name in names if callable(options.get(name))}
        options |= {"fatjets": "FatJet"} if "fatjets" in self.rules else {}
        self.pairton = Pairton.load(model, **options)
        self.jet_mask, self.event_selection, self.weight = jet_mask, event_selection, weight
        self.variations, self.regions = dict(variations or {}), dict(regions or {})
        self.min_btags, self.min_prob, self.columns = min_btags, min_prob, columns
        self.histograms = filling.checked_histograms(histograms or {})
        self.binning = dict(binning or {})
        self.axes = self._axes()

    def _axes(self) -> dict[str, tuple[Any, ...]]:
        """The own axes of every histogram."""
        nothing = self.pairton.no_candidates()
        standard = {
            k: found.axes for k, found in standard_observables(nothing, self.pairton.topology)
        }
        if unknown := set(self.binning) - set(standard):
            raise PairtonError(
                f"{option('binning')}: no histogram {listing(unknown)}; "
                f"there are {listing(standard)}"
            )
        own = {name: axes for name, (axes, _) in self.histograms.items()}
        return standard | {name: (axis,) for name, axis in self.binning.items()} | own

    def process(self, events: ak.Array) -> Any:
        """The results of one chunk under its dataset's name; for a dask-awkward array, delayed."""
        metadata = getattr(events, "metadata", None) or {}
        if not is_lazy(events):
            return self._fill(self._entries(events, metadata), metadata)
        if self.columns:
            raise PairtonError("for columns of a dask-awkward array, call Pairton.load() on it")
        from dask.delayed import delayed

        parts = events.map_partitions(self._entries_as_array, label="pairton").to_delayed()
        filled = [delayed(self._fill_from_array)(part, metadata) for part in parts]
        return delayed(processor.accumulate)(filled)

    def postprocess(self, accumulator: dict[str, Any]) -> dict[str, Any]:
        """Executors return chunks in any order: sort each file's candidates by entry."""
        for results in accumulator.values():
            for name, chunks in results.get("candidates", {}).items():
                if isinstance(chunks, list):
                    joined = ak.concatenate(chunks)
                    results["candidates"][name] = ak.to_packed(joined[ak.argsort(joined.entry)])
        return accumulator

    def _entries_as_array(self, events: ak.Array) -> ak.Array:
        systematics = {entries.name: entries.to_awkward() for entries in self._entries(events, {})}
        return like(ak.zip(systematics, depth_limit=1), events)

    def _fill_from_array(self, array: ak.Array, metadata: Mapping[str, Any]) -> dict[str, Any]:
        entries = (Entries.from_awkward(name, array[name], self.axes) for name in array.fields)
        return self._fill(entries, {"dataset": metadata.get("dataset", "events")})

    def _fill(self, entries: Iterator[Entries], metadata: Mapping[str, Any]) -> dict[str, Any]:
        nominal = next(entries)
        output = filling.fill(nominal, entries)
        weights, generated = nominal.weights[NOMINAL], float(nominal.generator_weights.sum())
        output |= {
            "entries": len(weights),
            "sumw": float(weights.sum()),
            "sumw_generator": generated,
        }
        record = generator.FileRecord.of(metadata)
        unskimmed = record.share(len(weights)) if record else None
        output["sumw_unskimmed"] = generated if unskimmed is None else unskimmed
        if self.columns and nominal.candidates is not None:
            reco = nominal.candidates.to_awkward()
            reco["entry"] = metadata.get("entrystart", 0) + np.arange(len(reco))
            reco["weight"], reco["selected"] = weights, nominal.passed == len(CUTS) - 1
            output["candidates"] = {metadata.get("filename", ""): [reco]}
        return {metadata.get("dataset", "events"): output}

    def _entries(self, events: ak.Array, metadata: Mapping[str, Any]) -> Iterator[Entries]:
        """What to fill, for the nominal events and then for each jet variation."""
        if record := generator.FileRecord.of(metadata):
            with reading(metadata["filename"]):
                generator.check_has_detector_jets(record.description)
        pairton, first = self.pairton, metadata.get("entrystart") == 0
        nominal = View.nominal(
            events, pairton.options, pairton.topology, self.rules, whole_sample=first
        )
        generated = generator.generator_weights(
            nominal.reader.names, nominal.table.fetch, len(nominal.flat)
        )
        if self.weight is None and generated is None:
            generator.check_unweighted(nominal.reader.names, nominal.table.fetch)
        generated = np.ones(len(nominal.flat)) if generated is None else generated

        labelled = self._with_truth(nominal, nominal.flat)
        selected = self._select(NOMINAL, nominal, labelled)
        candidates = pairton.reconstruct(selected.seen.events)
        yield self._to_fill(selected, candidates, generated)

        varied = (self._varied(name, nominal, labelled) for name in self.variations)
        to_rerun = ((v, v.seen.events, self._to_rerun(selected, candidates, v)) for v in varied)
        for variation, found in reruns.rerun(pairton, candidates, to_rerun):
            yield self._to_fill(variation, found, generated)

    def _varied(self, name: str, nominal: View, labelled: Events) -> _Selected:
        functions = self.jet_mask, self.event_selection, self.regions, self.histograms
        shown = any(functions) or callable(self.weight)
        view, flat = nominal.varied(name, self.variations[name], shown=shown)
        if (
            self.pairton.options.truth
            and flat.large_jets is None
            and np.array_equal(flat.jets["phi"], labelled.jets["phi"], equal_nan=True)
        ):
            return self._select(name, view, flat.with_jets(label=labelled.jets["label"]))
        return self._select(name, view, self._with_truth(view, flat))

    def _to_rerun(self, nominal: _Selected, candidates: Candidates, varied: _Selected) -> Array:
        """Which events have changed and have any chance to pass `min_prob`."""
        shifts = reruns.largest_shifts(varied.seen, nominal.seen)
        anew = shifts > 0
        if (
            self.min_prob > 0
            and not self._weighs_candidates
            and reruns.has_measured_bound(self.pairton)
        ):
            anew &= reruns.may_reach(self.min_prob, candidates.columns["prob"], shifts)
        return anew

    @property
    def _weighs_candidates(self) -> bool:
        """Then even the cut flow's first bin needs the candidates of every event."""
        return callable(self.weight) and _takes_two(self.weight)

    def _with_truth(self, view: View, flat: Events) -> Events:
        """Data has no truth, so all its candidates count as unmatched."""
        if not self.pairton.options.truth:
            return flat
        labels = LabelReader(view.reader)
        return labels.labelled(flat, view.table.fetch) if labels.available else flat.unlabelled()

    def _select(self, name: str, view: View, flat: Events) -> _Selected:
        """Apply the cuts that need no network. Events that fail them lose their jets."""
        if self.jet_mask:
            flat = flat.masking(jet_mask(self.jet_mask(view.events), flat.counts))
        wanted = np.ones(len(flat), bool)
        if self.event_selection:
            chosen = concrete(self.event_selection(view.events))
            wanted = per_event(chosen, len(flat), "the event selection") > 0
        usable, passing = self.pairton.eligible(flat)
        tagged = flat.count(passing & flat.jets["btag"]) >= self.min_btags
        needs_all = (self.columns and name == NOMINAL) or self._weighs_candidates
        needed = ((wanted & tagged) | needs_all)[flat.owner]
        seen = reruns.Seen(flat.masking(needed), passing & needed & usable[flat.owner])
        return _Selected(name, view, seen, [wanted, usable, tagged])

    def _to_fill(self, selected: _Selected, candidates: Candidates, generated: Array) -> Entries:
        name, view, length = selected.name, selected.view, len(candidates)
        cuts = [*selected.cuts, candidates.found & (candidates.columns["prob"] >= self.min_prob)]
        call = partial(_call, view.events, _Lazily(candidates, view.events))
        observables = {
            key: Observable(self.axes[key], found.counts, found.values, found.match)
            for key, found in standard_observables(candidates, self.pairton.topology)
        }
        for key, (axes, function) in self.histograms.items():
            observables[key] = filling.own_observable(key, axes, call(function), candidates)
        regions = {
            k: per_event(concrete(call(f)), length, f"the region {k}") > 0
            for k, f in self.regions.items()
        }
        weights = self._weights(view, call, generated, variations=name == NOMINAL)
        passed = np.cumprod(cuts, axis=0).sum(0)
        return Entries(name, passed, weights, generated, regions, observables, candidates)

    def _weights(
        self, view: View, call: Callable[[Function], Any], generated: Array, *, variations: bool
    ) -> dict[str, Array]:
        if self.weight is None or self.weight == "none":
            found = {NOMINAL: generated if self.weight is None else np.ones(len(generated))}
        elif isinstance(self.weight, str):
            if not (column := view.reader.names.find(self.weight)):
                raise PairtonError(
                    f"no column {self.weight} to weight with; give another, or a function"
                )
            found = {NOMINAL: view.table.fetch(column)}
        elif hasattr(given := call(self.weight), "variations") and not isinstance(given, ak.Array):
            names = sorted(given.variations) if variations else []
            found = {NOMINAL: given.weight()} | {name: given.weight(name) for name in names}
        else:
            found = {NOMINAL: given}
        if both := set(found) & set(self.variations):
            raise PairtonError(f"{listing(both)} is the name of a jet variation and of a weight's")
        weights = {
            k: per_event(concrete(w), len(generated), "the weight") for k, w in found.items()
        }
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise PairtonError(
                f"some event weights are not finite; "
                f"give {option('weight')} a function that mends them"
            )
        return weights


class _Lazily:
    """Candidates as an awkward array, made only if a function of the user's asks for them."""

    def __init__(self, candidates: Candidates, events: ak.Array) -> None:
        self._candidates, self._events, self._array = candidates, events, None

    def __call__(self) -> ak.Array:
        if self._array is None:
            self._array = like(self._candidates.to_awkward(self._events.behavior), self._events)
        return self._array


def _takes_two(function: Function) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 1


def _call(events: ak.Array, reco: _Lazily, function: Function) -> Any:
    return function(events, reco()) if _takes_two(function) else function(events)
