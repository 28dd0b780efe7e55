"""Fill the processor's histograms, for all regions and weights at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import awkward as ak
import hist
import numpy as np

from pairton_hep.analysis.histograms import MATCHES, Observable, category_axis, weighted_sums
from pairton_hep.analysis.results import NOMINAL
from pairton_hep.common.errors import PairtonError, option
from pairton_hep.inputs.awkward_arrays import concrete
from pairton_hep.inputs.columns import Lists
from pairton_hep.inputs.events import Array
from pairton_hep.outputs.candidates import Candidates

CUTS = ("all", "selection", "candidates", "btags", "prob")
_OTHER_KEYS = ("cutflow", "yields", "entries", "candidates", "normalisation")


@dataclass(frozen=True)
class Entries:
    """What one jet variation gives to fill. Arrays have a value for each event."""

    name: str
    passed: Array
    """The position in `CUTS` of the last cut that is passed."""
    weights: dict[str, Array]
    """``nominal``, and any weight variations."""
    generator_weights: Array
    regions: dict[str, Array]
    observables: dict[str, Observable]
    candidates: Candidates | None = None

    def to_awkward(self) -> ak.Array:
        """As one record for each event, which is what dask-awkward can pass on."""
        columns: dict[str, Any] = {"passed": self.passed, "generator": self.generator_weights}
        columns |= {f"weight:{name}": values for name, values in self.weights.items()}
        columns |= {f"region:{name}": values for name, values in self.regions.items()}
        for name, found in self.observables.items():
            flat = [*found.values, *([] if found.match is None else [found.match])]
            columns[f"histogram:{name}"] = ak.unflatten(ak.zip(flat), found.counts)
        return ak.zip(columns, depth_limit=1)

    @classmethod
    def from_awkward(
        cls, name: str, array: ak.Array, axes: Mapping[str, tuple[Any, ...]]
    ) -> Entries:
        def part(prefix: str) -> dict[str, Array]:
            return {
                f.removeprefix(prefix): ak.to_numpy(array[f])
                for f in array.fields
                if f.startswith(prefix)
            }

        observables = {}
        for key, own in axes.items():
            lists = [Lists.of(values, key) for values in ak.unzip(array[f"histogram:{key}"])]
            values = [found.values for found in lists]
            observables[key] = Observable(
                own, lists[0].counts, tuple(values[: len(own)]), *values[len(own) :]
            )
        passed, generator = ak.to_numpy(array.passed), ak.to_numpy(array.generator)
        return cls(name, passed, part("weight:"), generator, part("region:"), observables)


def checked_histograms(given: Mapping[str, Any]) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """The user's own histograms, each as a tuple of axes and a function."""
    result = {}
    for name, value in given.items():
        if name in _OTHER_KEYS or name.startswith("sumw"):
            raise PairtonError(f"{option('histograms')}: the results already have a key {name}")
        is_pair = isinstance(value, tuple | list) and len(value) == 2 and callable(value[1])
        axes = (
            (value[0] if isinstance(value[0], tuple | list) else [value[0]]) if is_pair else [None]
        )
        if not all(hasattr(axis, "traits") for axis in axes):
            raise PairtonError(f"{option('histograms')}: give {name} as (axis, function)")
        result[name] = tuple(axes), value[1]
    return result


def own_observable(
    name: str, axes: tuple[Any, ...], returned: Any, candidates: Candidates
) -> Observable:
    """From a value or a list of values for each event, for each axis. None is left out."""
    arrays = [concrete(a) for a in (returned if isinstance(returned, tuple | list) else [returned])]
    if len(arrays) != len(axes) or any(
        len(array) != len(candidates) or array.ndim > 2 for array in arrays
    ):
        raise PairtonError(
            f"the histogram {name} needs, for each of its {len(axes)} axes, a value or a list of "
            "values for each event; use ak.mask or ak.firsts in place of selecting events"
        )
    zipped = ak.zip(arrays, optiontype_outside_record=True)
    zipped = (
        ak.singletons(zipped)
        if zipped.ndim == 1
        else ak.drop_none(ak.fill_none(zipped, [], axis=0), axis=1)
    )
    lists = [Lists.of(values, name) for values in ak.unzip(zipped)]
    match = candidates.columns.get("match")
    values = tuple(found.values for found in lists)
    return Observable(
        axes, lists[0].counts, values, None if match is None else np.repeat(match, lists[0].counts)
    )


def _sums(entries: Entries) -> dict[str, tuple[list[Any], Array]]:
    """Each histogram's axes after ``systematic``, and its [sum and squares; weights; bins...]."""
    weights = np.stack(list(entries.weights.values()), 1)
    both = np.stack([weights, weights**2])
    reached = entries.passed >= np.arange(len(CUTS))[:, None]
    result = {"cutflow": ([category_axis("cut", CUTS)], (reached.astype(float) @ both).mT)}

    final = np.flatnonzero(reached[-1])
    regions = np.stack([inside[final] for inside in entries.regions.values() or [reached[-1]]], 1)
    by_region = (both[:, final, :, None] * regions[:, None]).reshape(
        2, len(final), weights.shape[1] * regions.shape[1]
    )
    region_axes = [category_axis("region", list(entries.regions))] if entries.regions else []
    first = (2, weights.shape[1], *(len(axis) for axis in region_axes))
    if entries.regions:
        result["yields"] = region_axes, by_region.sum(1).reshape(first)
    for name, found in entries.observables.items():
        kept = np.repeat(reached[-1], found.counts)
        match = None if found.match is None else found.match[kept]
        selected = Observable(
            found.axes, found.counts[final], tuple(v[kept] for v in found.values), match
        )
        sums = weighted_sums(selected, by_region)
        truth = [] if match is None else [category_axis("match", MATCHES)]
        result[name] = [*region_axes, *truth, *found.axes], sums.reshape(*first, *sums.shape[2:])
    return result


def fill(nominal: Entries, variations: Iterable[Entries]) -> dict[str, Any]:
    """Histograms whose first axis has ``nominal``, the weight variations, then the jets' ones."""
    names, parts = [], []
    for entries in chain([nominal], variations):
        names += [entries.name if name == NOMINAL else name for name in entries.weights]
        parts.append(_sums(entries))
    output = {}
    for key, (axes, _) in parts[0].items():
        output[key] = hist.Hist(category_axis("systematic", names), *axes, storage="weight")
        view = output[key].view(flow=True)
        view.value, view.variance = np.concatenate([part[key][1] for part in parts], 1)
    return output
