"""`PairtonProcessor`: a whole analysis step for coffea's ``Runner``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import numpy as np
from coffea import processor

from pairton_hep.analysis.histograms import observables
from pairton_hep.arrays import (
    ArrayColumns,
    concrete,
    event_column,
    is_lazy,
    is_tracer,
    jet_column,
    jet_mask,
    like,
)
from pairton_hep.errors import PairtonError
from pairton_hep.events import KINEMATICS, Array, Events
from pairton_hep.layout import OWN_TAG, Layout
from pairton_hep.reconstruct import Pairton
from pairton_hep.selection import passing_jets
from pairton_hep.systematics import Variation, scaled

Rule = Callable[[ak.Array], ak.Array]

CUTS = ("all", "selection", "candidates", "btags", "prob")
_WEIGHTS = ("genWeight", "Event.Weight", "weight", "weight_mc_NOSYS", "weight_mc", "eventWeight")


class PairtonProcessor(processor.ProcessorABC):
    """Reconstructs events and fills weighted histograms, each with a ``systematic`` axis.

    Parameters
    ----------
    model, **options
        As for `Pairton.load`.
    btag
        A tagger's name, or a function of the events that tags their jets.
    jet_mask, event_selection
        Functions of the events. Under a variation they get events whose jets are varied.
    weight
        A column's name, or a function of the events. By default the generator's weight, or 1
        where there is none, as in data.
    variations
        Names and functions, such as ``{"jes_up": JetScale(1.03)}``. Each repeats the selection and
        the assignment.
    min_btags, min_prob
        Cuts on the number of tagged, selected jets, and on the event's probability.
    columns
        Also return the nominal candidates of every event, by file.
    """

    def __init__(
        self,
        model: str | Path = "ttbar",
        *,
        btag: str | Rule | None = None,
        jet_mask: Rule | None = None,
        event_selection: Rule | None = None,
        weight: str | Rule | None = None,
        variations: Mapping[str, Variation] | None = None,
        min_btags: int = 0,
        min_prob: float = 0.0,
        columns: bool = False,
        **options: Any,
    ) -> None:
        if variations and "nominal" in variations:
            raise PairtonError("'nominal' is always filled; give that variation another name")
        self.btag = btag if callable(btag) else None
        self.pairton = Pairton.load(model, btag=OWN_TAG if callable(btag) else btag, **options)
        self.jet_mask, self.event_selection, self.weight = jet_mask, event_selection, weight
        self.variations = dict(variations or {})
        self.min_btags, self.min_prob, self.columns = min_btags, min_prob, columns

    def process(self, events: ak.Array) -> Any:
        """The results of one chunk under its dataset's name; for a dask-awkward array, delayed."""
        metadata = getattr(events, "metadata", None) or {}
        if not is_lazy(events):
            return self._fill(self._reconstruct(events), metadata)
        if self.columns:
            raise PairtonError("for columns of a dask-awkward array, call Pairton.load() on it")
        from dask.delayed import delayed

        parts = events.map_partitions(self._reconstruct, label="pairton").to_delayed()
        return delayed(processor.accumulate)([delayed(self._fill)(p, metadata) for p in parts])

    def postprocess(self, accumulator: dict[str, Any]) -> dict[str, Any]:
        """Executors return chunks in any order: sort each file's candidates by entry."""
        for results in accumulator.values():
            for name, chunks in results.get("candidates", {}).items():
                if isinstance(chunks, list):
                    joined = ak.concatenate(chunks)
                    results["candidates"][name] = ak.to_packed(joined[ak.argsort(joined.entry)])
        return accumulator

    def _reconstruct(self, events: ak.Array) -> ak.Array:
        """Each event's weight and, for each systematic, its candidates and the cuts passed."""
        table = self._table(events)
        layout = Layout(table.names, self.pairton.columns, self.pairton.topology)
        nominal = layout.read(table.fetch)
        jets = ak.zip({name: nominal.jagged(name) for name in KINEMATICS})
        results = {"nominal": self._one(events, nominal)}
        for name, variation in self.variations.items():
            factor = variation(events, jets)
            if not isinstance(factor, int | float | np.floating):
                factor = jet_column(concrete(factor), nominal.counts, f"the variation {name}")
            varied, shown = scaled(nominal, factor), events
            if (self.jet_mask or self.event_selection or self.btag) and not is_tracer(events):
                factors = ak.unflatten(np.broadcast_to(factor, len(nominal.owner)), nominal.counts)
                shown = _with_scaled_jets(events, layout, table, factors)
            if self.btag:
                varied = varied.with_jets(btag=layout.read(self._table(shown).fetch).jets["btag"])
            results[name] = self._one(shown, varied)
        fields = {
            "weight": self._weights(events, table, len(nominal)),
            "systematics": ak.zip(results, depth_limit=1),
        }
        return like(ak.zip(fields, depth_limit=1), events)

    def _table(self, events: ak.Array) -> ArrayColumns:
        return ArrayColumns.of_events(events, {OWN_TAG: self.btag(events)} if self.btag else {})

    def _weights(self, events: ak.Array, table: ArrayColumns, length: int) -> Array:
        if callable(self.weight):
            weights = event_column(concrete(self.weight(events)), length, "the weight")
        elif name := self.weight or next((name for name in _WEIGHTS if name in table.names), None):
            if name not in table.names:
                raise PairtonError(f"no column {name} to weight with; give another, or a function")
            weights = event_column(table.fetch(name), length, name)
        else:
            weights = np.ones(length)
        if not np.all(np.isfinite(weights)):
            raise PairtonError(
                "some event weights are not finite; give weight= a function that mends them"
            )
        return weights

    def _one(self, shown: ak.Array, events: Events) -> ak.Array:
        if self.jet_mask:
            events = events.with_jets(mask=jet_mask(self.jet_mask(shown), events.counts))
        wanted = np.ones(len(events), bool)
        if self.event_selection:
            chosen = concrete(self.event_selection(shown))
            wanted = event_column(chosen, len(events), "the event selection") > 0
        selected, _ = passing_jets(events, self.pairton.selection, self.pairton.topology)
        if not self.columns:  # nobody will see the candidates of rejected events
            events = events.with_jets(mask=selected & wanted[events.owner])
        candidates = self.pairton.reconstruct(events)
        tagged = events.count(selected & events.jets["btag"]) >= self.min_btags
        cuts = [wanted, candidates.found, tagged, candidates.prob >= self.min_prob]
        passed = np.cumprod(cuts, axis=0).sum(0)
        return ak.zip({"reco": candidates.to_awkward(), "passed": passed}, depth_limit=1)

    def _fill(self, results: ak.Array, metadata: Mapping[str, Any]) -> dict[str, Any]:
        weights, names = ak.to_numpy(results.weight), results.systematics.fields
        systematics = hist.axis.StrCategory(names, name="systematic", overflow=False)
        cuts = hist.axis.StrCategory(CUTS, name="cut", overflow=False)
        output: dict[str, Any] = {"cutflow": hist.Hist(systematics, cuts, storage="weight")}
        for position, name in enumerate(names):
            passed = ak.to_numpy(results.systematics[name].passed)
            for level in range(len(CUTS)):
                reached = weights[passed >= level]
                output["cutflow"][position, level] = reached.sum(), (reached**2).sum()
            final = passed == len(CUTS) - 1
            reco = results.systematics[name].reco[final]
            for key, axis, values in observables(reco, self.pairton.topology):
                histogram = output.setdefault(key, hist.Hist(systematics, axis, storage="weight"))
                repeated = np.repeat(weights[final], values.shape[1])
                histogram.fill(name, values.ravel(), weight=repeated)
        output |= {"entries": len(weights), "sumw": float(weights.sum())}
        if self.columns:
            reco = results.systematics.nominal.reco
            reco["entry"] = metadata.get("entrystart", 0) + np.arange(len(reco))
            reco["weight"] = weights
            reco["selected"] = results.systematics.nominal.passed == len(CUTS) - 1
            output["candidates"] = {metadata.get("filename", ""): [reco]}
        return {metadata.get("dataset", "events"): output}


def _with_scaled_jets(
    events: ak.Array, layout: Layout, table: ArrayColumns, factor: ak.Array
) -> ak.Array:
    """The events as a user's function should see them: every spelling of pT and mass is scaled."""
    for field, column in layout.jets.fields.items():
        if field.lower() in ("pt", "mass", "m", "energy", "e"):
            events = ak.with_field(events, table.fetch(column) * factor, table.paths[column])
    return events
