"""Efficiencies, calibration and purity, from `Outcomes`."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from hist.intervals import clopper_pearson_interval

from pairton_hep.evaluation.outcomes import BASELINE, EVENT, Outcome, Outcomes
from pairton_hep.evaluation.true_momenta import TrueResonances
from pairton_hep.inputs.events import Array
from pairton_hep.outputs.candidates import Kind

PT_EDGES = (0, 100, 200, 300, 400, 500, 700, 1500)
BOOSTED_PT = 500
_KINDS = {Kind.RESOLVED: "resolved", Kind.SEMI_MERGED: "semi-merged", Kind.MERGED: "merged"}


def rate(passed: int, total: int) -> dict[str, Any]:
    """A share with its 68% Clopper-Pearson interval; None if there is nothing to share."""
    if not total:
        return {"value": None, "low": None, "high": None, "passed": 0, "total": 0}
    low, high = clopper_pearson_interval(np.array([passed]), np.array([total]))[:, 0].tolist()
    return {"value": passed / total, "low": low, "high": high, "passed": passed, "total": total}


def share(passed: Array) -> dict[str, Any]:
    return rate(int(passed.sum()), passed.size)


def multiplicity_bins(outcomes: Outcomes) -> dict[str, Array]:
    n, jets = len(outcomes.topology.slots), outcomes.jets
    fewer = {f"<{n - 2}": jets < n - 2, f"{n - 2}-{n - 1}": (jets >= n - 2) & (jets < n)}
    usual = {f"{n}": jets == n, f"{n + 1}": jets == n + 1, f"{n + 2}+": jets >= n + 2}
    return {name: rows for name, rows in fewer.items() if rows.any()} | usual | {"all": jets >= 0}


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


def efficiency_by_pt(true: TrueResonances) -> dict[str, Any]:
    bins = {f"{a}-{b}": (true.pt >= a) & (true.pt < b) for a, b in pairwise(PT_EDGES)}
    bins[f"{BOOSTED_PT}+"] = true.pt >= BOOSTED_PT
    return {name: share(true.found[rows]) for name, rows in bins.items()}


def reliability(outcome: Outcome) -> list[dict[str, Any]]:
    """For each tenth of the candidates, by probability: its mean, and the share that is right."""
    prob, right = outcome.prob[outcome.given], outcome.right[outcome.given]
    deciles = [rows for rows in np.array_split(np.argsort(prob, kind="stable"), 10) if len(rows)]
    return [{"prob": float(prob[rows].mean())} | share(right[rows]) for rows in deciles]


def by_kind_of_candidate(kinds: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The same, with the resolved, semi-merged and merged candidates apart if there are any."""
    result: dict[str, Any] = {}
    for name, outcome in kinds.items():
        present = np.unique(outcome.kind[outcome.given])
        if present.any():
            result |= {f"{name}, {_KINDS[kind]}": outcome.of_kind(kind) for kind in present}
        elif len(present):
            result[name] = outcome
    return result


def largest_gap(deciles: list[dict[str, Any]]) -> float:
    """Between the stated probability and the observed rate, in a result of `reliability`."""
    return max(abs(decile["prob"] - decile["value"]) for decile in deciles)


def purity_curve(outcome: Outcome) -> tuple[Array, Array, Array]:
    """For a falling cut on the probability: the cut, the right ones kept, and the purity."""
    prob, right = outcome.prob[outcome.given], outcome.right[outcome.given]
    order = np.argsort(-prob, kind="stable")
    kept = np.cumsum(right[order])
    return prob[order], kept, kept / np.arange(1, len(kept) + 1)


def _half_kept(outcome: Outcome) -> dict[str, float] | None:
    cut, kept, purity = purity_curve(outcome)
    if not len(kept):
        return None
    half = np.searchsorted(kept, kept[-1] / 2)
    return {"cut": float(cut[half]), "purity": float(purity[half])}


def summary(outcomes: Outcomes) -> dict[str, Any]:
    """Every figure of ``pairton-hep evaluate``, ready for JSON."""
    methods: dict[str, Any] = {}
    for method, kinds in outcomes.methods.items():
        methods[method] = {
            "efficiency": {
                k: efficiency(outcomes, method, k, multiplicity_bins(outcomes)) for k in kinds
            },
            "efficiency_by_mass": efficiency(outcomes, method, EVENT, mass_bins(outcomes)),
            "right_of_selected": share(kinds[EVENT].right),
            "half_kept": _half_kept(kinds[EVENT]),
        }
        if method != BASELINE:
            methods[method]["reliability"] = {
                k: reliability(o) for k, o in by_kind_of_candidate(kinds).items()
            }
            methods[method]["efficiency_by_pt"] = {
                k: efficiency_by_pt(t) for k, t in outcomes.true_resonances.items()
            }
    return {
        "selected": len(outcomes.jets),
        "matched": int(outcomes.matched[EVENT].sum()),
        "methods": methods,
    }
