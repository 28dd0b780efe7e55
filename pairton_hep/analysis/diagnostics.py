"""The pictures of ``pairton-hep evaluate``: can candidates and probabilities be trusted?"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import hist
import mplhep
import numpy as np

from pairton_hep.analysis import metrics
from pairton_hep.analysis.histograms import mass_axis, system_axis, title
from pairton_hep.analysis.outcomes import BASELINE, EVENT, Outcomes
from pairton_hep.analysis.plots import drawing


def _label(method: str) -> str:
    return r"$\chi^2$" if method == BASELINE else f"Pairton, {method}"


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
    for kind, outcome in outcomes.methods[method].items():
        deciles = metrics.reliability(outcome)
        _points(ax, [decile["prob"] for decile in deciles], deciles, title(kind))
    ax.set(xlabel="Stated probability", ylabel="Share that is right", xlim=(0, 1), ylim=(0, 1))


def plot_purity(outcomes: Outcomes, ax: Any) -> None:
    for method, kinds in outcomes.methods.items():
        _, kept, purity = metrics.purity_curve(kinds[EVENT])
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


def plot_spectrum(outcomes: Outcomes, method: str, kind: str, ax: Any) -> None:
    """A candidate that is not right is 'wrong' if a right one was missed, else 'unmatched'."""
    outcome, topology = outcomes.methods[method][kind], outcomes.topology
    axis = system_axis(topology) if kind == EVENT else mass_axis(topology, kind)
    missed = outcomes.matched[kind] - outcome.right.sum(1)
    wrong = ~outcome.right & (np.cumsum(~outcome.right, axis=1) <= missed[:, None])
    parts = {"Unmatched": ~outcome.right & ~wrong, "Wrong": wrong, "Right": outcome.right}
    filled = [hist.Hist(axis).fill(outcome.mass[rows]) for rows in parts.values()]
    mplhep.histplot(
        filled,
        label=list(parts),
        stack=True,
        histtype="fill",
        color=["silver", "C1", "C0"],
        flow="none",
        ax=ax,
    )
    ax.set(xlabel=axis.label, ylabel="Candidates", xlim=axis.edges[[0, -1]])


def plot_diagnostics(outcomes: Outcomes, path: Path) -> None:
    method, kinds = next(iter(outcomes.methods.items()))
    with drawing(path, 1 + -(-len(kinds) // 3), 3) as axes:
        plot_reliability(outcomes, method, axes[0, 0])
        plot_purity(outcomes, axes[0, 1])
        plot_efficiency(outcomes, axes[0, 2])
        for kind, ax in zip(kinds, axes[1:].flat, strict=False):
            plot_spectrum(outcomes, method, kind, ax)
        for ax in axes.flat:
            ax.legend() if ax.has_data() else ax.remove()
