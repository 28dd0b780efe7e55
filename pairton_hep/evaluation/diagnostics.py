"""The pictures of ``pairton-hep evaluate``: can candidates and probabilities be trusted?"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import hist
import mplhep
import numpy as np
from matplotlib.figure import Figure

from pairton_hep.analysis.figures import new_figure, styled
from pairton_hep.analysis.histograms import MATCHES, category_axis, mass_axis, system_axis, title
from pairton_hep.analysis.plots import stack_matches
from pairton_hep.evaluation import metrics
from pairton_hep.evaluation.outcomes import BASELINE, EVENT, Outcomes
from pairton_hep.inputs.events import Array
from pairton_hep.inputs.truth import ORIGINS


def _label(method: str) -> str:
    return (
        r"$\chi^2$"
        if method == BASELINE
        else {"joint": "Joint method", "iterative": "The paper's method"}[method]
    )


def _points(ax: Any, x: Iterable[float], rates: Iterable[dict[str, Any]], label: str) -> None:
    rows = [
        (at, r["value"], r["value"] - r["low"], r["high"] - r["value"])
        for at, r in zip(x, rates, strict=True)
        if r["total"]
    ]
    at, value, *errors = np.reshape(rows, (-1, 4)).T
    ax.errorbar(at, value, errors, fmt="o-", label=label)


def plot_reliability(outcomes: Outcomes, method: str, ax: Any) -> None:
    ax.plot([0, 1], [0, 1], color="grey", linewidth=1)
    for kind, outcome in metrics.by_kind_of_candidate(outcomes.methods[method]).items():
        deciles = metrics.reliability(outcome)
        _points(ax, [decile["prob"] for decile in deciles], deciles, title(kind))
    ax.set(xlabel="Stated probability", ylabel="Share that is right", xlim=(0, 1), ylim=(0, 1))


def plot_purity(outcomes: Outcomes, ax: Any) -> None:
    for method, kinds in outcomes.methods.items():
        _, kept, purity = metrics.purity_curve(kinds[EVENT])
        if not len(kept):
            continue
        shown = np.linspace(len(kept) // 100, len(kept) - 1, 500).astype(int)
        ax.plot(
            kept[shown] / max(outcomes.matched[EVENT].sum(), 1),
            purity[shown],
            label=_label(method),
            linewidth=2,
        )
    ax.set(xlabel="Event efficiency", ylabel="Purity of the events kept", xlim=(0, 1), ylim=(0, 1))


def plot_efficiency(outcomes: Outcomes, ax: Any) -> None:
    edges, bins = metrics.mass_edges(outcomes), metrics.mass_bins(outcomes)
    for method in outcomes.methods:
        _points(
            ax,
            (edges[1:] + edges[:-1]) / 2,
            metrics.efficiency(outcomes, method, EVENT, bins).values(),
            _label(method),
        )
    ax.set(
        xlabel=f"Matched {system_axis(outcomes.topology).label}",
        ylabel="Event efficiency",
        ylim=(0, 1),
    )


def plot_efficiency_by_pt(outcomes: Outcomes, ax: Any) -> None:
    centres = [(low + high) / 2 for low, high in pairwise(metrics.PT_EDGES)]
    for kind, true in outcomes.true_resonances.items():
        _points(
            ax, centres, list(metrics.efficiency_by_pt(true).values())[: len(centres)], title(kind)
        )
    ax.set(xlabel="True $p_T$ [GeV]", ylabel="Share of all generated that is found", ylim=(0, 1))


def plot_spectrum(outcomes: Outcomes, method: str, kind: str, ax: Any) -> None:
    outcome, topology = outcomes.methods[method][kind], outcomes.topology
    axis = system_axis(topology) if kind == EVENT else mass_axis(topology, kind)
    histogram = hist.Hist(category_axis("match", MATCHES), axis)
    histogram.fill(np.array(MATCHES)[outcome.match[outcome.given] + 1], outcome.mass[outcome.given])
    stack_matches(histogram, ax)
    ax.set(xlabel=axis.label, ylabel="Candidates", xlim=axis.edges[[0, -1]])


def plot_diagnostics(outcomes: Outcomes) -> Figure:
    method, kinds = next(iter(outcomes.methods.items()))
    rows = 1 + -(-len(kinds) // 3)
    with styled():
        figure = new_figure(rows, 3)
        axes = figure.subplots(rows, 3)
        plot_reliability(outcomes, method, axes[0, 0])
        plot_purity(outcomes, axes[0, 1])
        (plot_efficiency_by_pt if outcomes.true_resonances else plot_efficiency)(
            outcomes, axes[0, 2]
        )
        for kind, ax in zip(kinds, axes[1:].flat, strict=False):
            plot_spectrum(outcomes, method, kind, ax)
        for ax in axes.flat:
            ax.legend() if ax.has_data() else ax.remove()
    return figure


def plot_ratios(origins: Array, ratios: Array) -> Figure:
    """The two likelihood ratios of a calibrated tagger, [jets, 2], for each true origin."""
    with styled():
        figure = new_figure(1, 2)
        for name, values, ax in zip(ORIGINS[1:], ratios.T, figure.subplots(1, 2), strict=True):
            edges = np.linspace(values.min() - 0.1, values.max() + 0.1, 41)
            for origin, label in enumerate(ORIGINS):
                counts = np.histogram(values[origins == origin], edges)[0]
                mplhep.histplot(
                    counts / counts.sum(), edges, yerr=False, label=label, ax=ax, linewidth=2
                )
            ax.set(
                xlabel=f"Log likelihood ratio, {name} against W quark",
                ylabel="Share of jets",
                yscale="log",
            )
            ax.legend()
    return figure
