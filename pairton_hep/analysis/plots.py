"""Mass plots of annotated files, and data over stacked simulation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import hist
import mplhep
import numpy as np
from hist.intervals import poisson_interval
from matplotlib.figure import Figure

from pairton_hep.analysis.figures import literal, new_figure, styled
from pairton_hep.analysis.histograms import (
    MATCHES,
    category_axis,
    standard_observables,
    weighted_sums,
)
from pairton_hep.analysis.results import NOMINAL, Output, pick, systematic_shifts
from pairton_hep.common.errors import PairtonError, option
from pairton_hep.outputs.read_back import open_stored

_CHUNK = 500_000
_FEWEST_FOR_FINE_BINS = 4_000
MATCH_COLORS = ("silver", "C1", "C0")


def mass_histograms(
    path: str | Path, min_prob: float, *, tree: str | None = None, friend: str | Path | None = None
) -> dict[str, hist.Hist]:
    """Each resonance's mass and any fitted one, for events of at least `min_prob`, with weights.

    They have an axis ``match`` if the file was annotated with its truth.
    """
    histograms: dict[str, hist.Hist] = {}
    with open_stored(path, tree=tree, friend=friend) as stored:
        topology = stored.result.topology
        kinds = dict.fromkeys(node.kind for node in topology.with_jets.values())
        names = [f"{topology.field(kind)}_mass" for kind in kinds] + ["fit_mass"]
        for start in range(0, max(stored.result.entries, 1), _CHUNK):
            candidates, weights = (
                stored.candidates(start, start + _CHUNK),
                stored.weights(start, start + _CHUNK),
            )
            kept = (candidates.columns["prob"] >= min_prob) * (1.0 if weights is None else weights)
            found = dict(standard_observables(candidates, topology))
            for name, observable in ((name, found[name]) for name in names if name in found):
                truth = [] if observable.match is None else [category_axis("match", MATCHES)]
                histogram = histograms.setdefault(
                    name, hist.Hist(*truth, *observable.axes, storage="weight")
                )
                sums, view = (
                    weighted_sums(observable, np.stack([kept, kept**2])[..., None]),
                    histogram.view(flow=True),
                )
                view.value += sums[0, 0]
                view.variance += sums[1, 0]
    return histograms


def _effective_entries(histogram: hist.Hist) -> float:
    total = histogram.sum()
    return total.value**2 / total.variance if total.variance else 0.0


def stack_matches(histogram: hist.Hist, ax: Any) -> None:
    parts = [histogram[{"match": match}] for match in MATCHES]
    labels = [match.capitalize() for match in MATCHES]
    mplhep.histplot(
        parts, label=labels, stack=True, histtype="fill", color=MATCH_COLORS, flow="none", ax=ax
    )


def plot_masses(
    samples: Mapping[str, Mapping[str, hist.Hist]], *, density: bool, truth: bool
) -> Figure:
    """A panel for each mass, with the samples overlaid; with `truth`, a row for each sample."""
    names = list(dict.fromkeys(name for histograms in samples.values() for name in histograms))
    with styled():
        figure = new_figure(len(samples) if truth else 1, len(names))
        axes = figure.subplots(len(samples) if truth else 1, len(names), squeeze=False)
        for column, name in enumerate(names):
            shown = {label: found[name] for label, found in samples.items() if name in found}
            coarse = min(map(_effective_entries, shown.values())) < _FEWEST_FOR_FINE_BINS
            for label, histogram in shown.items():
                number = list(samples).index(label)
                ax = axes[number * truth, column]
                histogram = histogram[{"mass": hist.rebin(2)}] if coarse else histogram
                histogram = histogram * (1 / (histogram.sum().value or 1)) if density else histogram
                _draw_mass(histogram, ax, literal(label), f"C{number}", truth)
                edges = histogram.axes["mass"].edges
                unit = f"{'Share' if density else 'Candidates'} / {edges[1] - edges[0]:g} GeV"
                ax.set(xlabel=histogram.axes["mass"].label, ylabel=unit, xlim=edges[[0, -1]])
        for ax in filter(lambda ax: ax.has_data(), axes.flat):
            ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
            ax.legend(loc="upper right")
    return figure


def _draw_mass(histogram: hist.Hist, ax: Any, label: str, color: str, truth: bool) -> None:
    if truth and "match" not in histogram.axes.name:
        raise PairtonError(f"{label} has no truth; annotate it with {option('truth', True)}")
    if truth:
        stack_matches(histogram, ax)
        ax.set_title(label)
        return
    total = histogram.project("mass")
    errors = np.sqrt(total.variances())
    mplhep.histplot(
        total.values(),
        total.axes[0].edges,
        yerr=errors,
        ax=ax,
        label=label,
        color=color,
        linewidth=2,
    )


def uncertainty_band(histograms: Sequence[hist.Hist]) -> tuple[Any, Any]:
    """How far the sum of these (systematic, value) histograms may lie below and above the nominal.

    Each source is correlated between the samples. Sources and statistics add in quadrature.
    """
    nominals = [histogram[{"systematic": NOMINAL}] for histogram in histograms]
    shifts: dict[str, Any] = {}
    for histogram, nominal in zip(histograms, nominals, strict=True):
        for source, pair in systematic_shifts(histogram).items():
            shifts[source] = (
                shifts.get(source, 0) + np.stack([h.values() for h in pair]) - nominal.values()
            )
    statistical = sum(nominal.variances() for nominal in nominals)
    below = statistical + sum(shift.min(0).clip(max=0) ** 2 for shift in shifts.values())
    above = statistical + sum(shift.max(0).clip(min=0) ** 2 for shift in shifts.values())
    return np.sqrt(below), np.sqrt(above)


def plot_stack(
    output: Output,
    name: str,
    *,
    data: str | None = None,
    samples: Sequence[str] | Mapping[str, str] | None = None,
    region: str | None = None,
    axes: Any = None,
) -> Figure:
    """Draw data over stacked samples, with an uncertainty band and a ratio panel.

    Parameters
    ----------
    output
        What `PairtonProcessor` returned, after `normalise`.
    name
        The histogram, such as ``top_mass``.
    data
        The dataset that is observed. Without one, the lower panel shows only the band.
    samples
        The datasets to stack, from the bottom up, or a dictionary of them and their labels. By
        default, all but `data`.
    region
        Needed if the processor had regions.
    axes
        The upper and the lower axes to draw on; by default, those of a new figure.
    """
    samples = [dataset for dataset in output if dataset != data] if samples is None else samples
    labels = list(samples.values()) if isinstance(samples, Mapping) else list(map(literal, samples))
    histograms = [pick(output, dataset, name, region) for dataset in samples]
    if not histograms:
        raise PairtonError("there is no simulated sample to stack")
    nominals = [histogram[{"systematic": NOMINAL}] for histogram in histograms]
    axis, total = nominals[0].axes[0], sum(nominal.values() for nominal in nominals)
    below, above = uncertainty_band(histograms)
    scale = 1 / np.where(total > 0, total, np.nan)
    band = {
        "fill": True,
        "hatch": "////",
        "facecolor": "none",
        "edgecolor": "dimgrey",
        "linewidth": 0,
    }
    with styled():
        upper, lower = (
            new_figure(1.3, 1.1).subplots(2, sharex=True, height_ratios=(3, 1))
            if axes is None
            else axes
        )
        mplhep.histplot(nominals, label=labels, stack=True, histtype="fill", flow="none", ax=upper)
        upper.stairs(total + above, axis.edges, baseline=total - below, label="Uncertainty", **band)
        lower.stairs(
            np.nan_to_num(1 + above * scale, nan=1),
            axis.edges,
            baseline=np.nan_to_num(1 - below * scale, nan=1),
            **band,
        )
        lower.axhline(1, color="dimgrey", linewidth=1)
        if data is not None:
            observed = pick(output, data, name, region)[{"systematic": NOMINAL}]
            counts = observed.values()
            errors = np.nan_to_num(
                np.abs(poisson_interval(counts, observed.variances()) - counts)
            ) * (counts > 0)
            points = {"histtype": "errorbar", "color": "black", "markersize": 7}
            mplhep.histplot(counts, axis.edges, yerr=errors, label="Data", ax=upper, **points)
            mplhep.histplot(counts * scale, axis.edges, yerr=errors * scale, ax=lower, **points)
        upper.set(
            xlabel="",
            ylabel="Entries / bin",
            xlim=axis.edges[[0, -1]],
            ylim=(0, 1.25 * upper.get_ylim()[1]),
        )
        lower.set(xlabel=axis.label, ylabel="Data / total", ylim=(0.5, 1.5))
        upper.legend(loc="upper right")
    return upper.figure
