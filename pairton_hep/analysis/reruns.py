"""Under jet variations, run the network only where it can matter, and on full batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import logit

from pairton_hep.inputs.events import Array, Events
from pairton_hep.model.weights import shipped_models
from pairton_hep.outputs.candidates import Candidates
from pairton_hep.reconstruct import Pairton

T = TypeVar("T")

# If no jet's pT or mass changes by more than a share s, the log odds of an event rise by at most
# 0.6 + 40 s. That is measured on the shipped joint models, by studies/shortcuts.py.
_JUMP, _SLOPE = 0.6, 40.0
_MET_SCALE = 50.0  # GeV: a change of the missing momentum counts as a share of this
_ENOUGH_EVENTS, _MOST_VARIATIONS = 100_000, 10  # that are held, to be run together


@dataclass(frozen=True)
class Seen:
    """What the network is given under one variation."""

    events: Events
    selected: Array
    """Whether each jet is selected, in an event that is wanted."""


def largest_shifts(varied: Seen, nominal: Seen) -> Array:
    """[events]: the largest relative change of a selected jet's pT or mass, or of the missing
    momentum. It is infinite if anything else differs."""
    ours, theirs = varied.events, nominal.events
    alike = ours.jets.keys() == theirs.jets.keys() and np.array_equal(ours.counts, theirs.counts)
    if not alike or ours.large_jets is not theirs.large_jets:
        return np.full(len(ours), np.inf)

    of_jets = np.zeros(len(ours.owner), np.float32)
    for name, values in ours.jets.items():
        if name == "mask" or values is (before := theirs.jets[name]):
            continue
        if name in ("pt", "mass"):
            with np.errstate(invalid="ignore"):  # in jets that are not selected
                np.maximum(of_jets, abs(values - before) / np.maximum(before, 1), out=of_jets)
        else:
            of_jets[values != before] = np.inf
    of_jets[~varied.selected] = 0
    of_jets[varied.selected != nominal.selected] = np.inf
    shifts, filled = np.zeros(len(ours)), ours.counts > 0
    shifts[filled] = np.maximum.reduceat(of_jets, ours.starts[filled])

    of_met = _met_change(ours, theirs) / _MET_SCALE if "met_pt" in ours.columns else np.inf
    for name, values in ours.columns.items():
        differs = ~np.isclose(values, theirs.columns[name], rtol=1e-9, atol=1e-9)
        shift = of_met if name.startswith("met_") else np.inf
        shifts = np.where(differs, np.maximum(shifts, shift), shifts)
    return np.nan_to_num(shifts, nan=np.inf, posinf=np.inf)


def _met_change(first: Events, second: Events) -> Array:
    with np.errstate(invalid="ignore"):
        one, other = (
            events.columns["met_pt"] * np.exp(1j * events.columns["met_phi"])
            for events in (first, second)
        )
        return abs(one - other)


def may_reach(min_prob: float, prob: Array, shifts: Array) -> Array:
    """Whether an event of this nominal probability could pass the cut once its jets are shifted."""
    return logit(np.maximum(prob, 1e-9)) + _JUMP + _SLOPE * shifts >= logit(min(min_prob, 0.99))


def has_measured_bound(pairton: Pairton) -> bool:
    """Whether `may_reach` holds. A greedy choice can make a probability jump by any amount."""
    options = pairton.options
    greedy = pairton.model.network.decoder != "joint" or options.partial or options.fatjets
    return str(options.model) in shipped_models() and not greedy


def rerun(
    pairton: Pairton,
    nominal: Candidates,
    variations: Iterable[tuple[T, Events, Array]],
) -> Iterator[tuple[T, Candidates]]:
    """Each variation with its candidates.

    Each comes with its events, and which of them to reconstruct anew; the others keep their nominal
    candidates. The events of several variations share the network's batches.
    """
    held: list[tuple[T, Array, Events]] = []

    def finished() -> Iterator[tuple[T, Candidates]]:
        found, start = pairton.reconstruct(Events.concatenate([some for *_, some in held])), 0
        while held:
            variation, anew, some = held.pop(0)
            own = found.take(np.arange(start, start := start + len(some)))
            rows = np.where(anew, len(anew) + np.cumsum(anew) - 1, np.arange(len(anew)))
            yield variation, Candidates.concatenate([nominal, own]).take(rows)

    for variation, events, anew in variations:
        held.append((variation, anew, events.keep(anew)))
        if len(held) == _MOST_VARIATIONS or sum(len(some) for *_, some in held) >= _ENOUGH_EVENTS:
            yield from finished()
    if held:
        yield from finished()
