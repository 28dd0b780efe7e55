"""Efficiencies, calibration and purity, from `Outcomes`."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from hist.intervals import clopper_pearson_interval

from pairton_hep.analysis.outcomes import BASELINE, EVENT, Outcome, Outcomes
from pairton_hep.events import Array


def rate(passed: int, total: int) -> dict[str, Any]:
    """A share with its 68% Clopper-Pearson interval; None if there is nothing to share."""
    if not total:
        return {"value": None, "low": None, "high": None, "passed": 0, "total": 0}
    low, high = clopper_pearson_interval(np.array([passed]), np.array([total]))[:, 0].tolist()
    return {"value": passed / total, "low": low, "high": high, "passed": passed, "total": total}


def multiplicity_bins(outcomes: Outcomes) -> dict[str, Array]:
    n, jets = len(outcomes.topology.slots), outcomes.jets
    return {
        f"{n}": jets == n,
        f"{n + 1}": jets == n + 1,
        f"{n + 2}+": jets >= n + 2,
        "all": jets >= n,
    }


def mass_edges(outcomes: Outcomes) -> Array:
    threshold = sum(outcomes.topology.resonances[k].mass for k in outcomes.topology.final_state)
    return np.round(threshold * np.array([0.75, 1.15, 1.3, 1.45, 1.75, 2.2, 3.0, 4.5]), -1)


def mass_bins(outcomes: Outcomes) -> dict[str, Array]:
    edges, mass = mass_edges(outcomes), outcomes.true_mass
    return {f"{a:.0f}-{b:.0f}": (mass >= a) & (mass < b) for a, b in pairwise(edges)}


def efficiency(
    outcomes: Outcomes, method: str, kind: str, bins: Mapping[str, Array]
) -> dict[str, Any]:
    """In each bin, the share of the fully matched that were found."""
    right, matched = outcomes.methods[method][kind].right, outcomes.matched[kind]
    return {
        name: rate(int(right[rows].sum()), int(matched[rows].sum())) for name, rows in bins.items()
    }


def reliability(outcome: Outcome) -> list[dict[str, Any]]:
    """For each tenth of the candidates, by probability: its mean, and the share that is right."""
    prob, right = outcome.prob.ravel(), outcome.right.ravel()
    deciles = [rows for rows in np.array_split(np.argsort(prob, kind="stable"), 10) if len(rows)]
    return [
        {"prob": float(prob[rows].mean())} | rate(int(right[rows].sum()), len(rows))
        for rows in deciles
    ]


def largest_gap(deciles: list[dict[str, Any]]) -> float:
    """Between the stated probability and the observed rate, in a result of `reliability`."""
    return max(abs(decile["prob"] - decile["value"]) for decile in deciles)


def purity_curve(outcome: Outcome) -> tuple[Array, Array, Array]:
    """For a falling cut on the probability: the cut, the right ones kept, and the purity."""
    order = np.argsort(-outcome.prob.ravel(), kind="stable")
    kept = np.cumsum(outcome.right.ravel()[order])
    return outcome.prob.ravel()[order], kept, kept / np.arange(1, len(kept) + 1)


def summary(outcomes: Outcomes) -> dict[str, Any]:
    """Every figure of ``pairton-hep evaluate``, ready for JSON."""
    methods = {}
    for method, kinds in outcomes.methods.items():
        cut, kept, purity = purity_curve(kinds[EVENT])
        half = np.searchsorted(kept, kept[-1] / 2)
        methods[method] = {
            "efficiency": {
                k: efficiency(outcomes, method, k, multiplicity_bins(outcomes)) for k in kinds
            },
            "efficiency_by_mass": efficiency(outcomes, method, EVENT, mass_bins(outcomes)),
            "half_kept": {"cut": float(cut[half]), "purity": float(purity[half])},
        }
        if method != BASELINE:
            methods[method]["reliability"] = {
                kind: reliability(outcome) for kind, outcome in kinds.items()
            }
    return {
        "selected": len(outcomes.jets),
        "matched": int(outcomes.matched[EVENT].sum()),
        "methods": methods,
    }
