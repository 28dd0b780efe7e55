"""Compare candidates with the truth, event by event."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from pairton_hep.analysis.chi2 import ChiSquared
from pairton_hep.analysis.histograms import system_mass
from pairton_hep.candidates import Candidates, build
from pairton_hep.errors import PairtonError
from pairton_hep.events import Array, Events, gathered
from pairton_hep.io.labelled import open_labelled
from pairton_hep.model.tables import Tables
from pairton_hep.reconstruct import Pairton
from pairton_hep.selection import passing_jets, select
from pairton_hep.simulation.response import Response, seen
from pairton_hep.topology import Topology
from pairton_hep.truth import slot_jets

BASELINE = "chi2"
EVENT = "Event"
_CHUNK = 20_000


@dataclass(frozen=True)
class Outcome:
    """One method's answers for one kind, or for `EVENT`: [selected events, resonances] each."""

    right: Array
    prob: Array
    mass: Array


@dataclass(frozen=True)
class Outcomes:
    topology: Topology
    jets: Array
    """[selected events]: the number of selected jets."""
    true_mass: Array
    """Likewise, the mass of the matched jets and the leptons; NaN unless all are matched."""
    matched: dict[str, Array]
    """For `EVENT` and each kind: [selected events], how many are fully matched."""
    methods: dict[str, dict[str, Outcome]]


def _slots(candidates: Candidates, topology: Topology) -> Array:
    """[found events, slots]: the stored jet indices."""
    result = np.empty((candidates.found.sum(), len(topology.slots)), int)
    for kind, nodes in topology.kinds.items():
        for name, position in topology.index_fields(kind).items():
            result[:, [topology.nodes[i].products[position] for i in nodes]] = (
                candidates.collections[kind][name]
            )
    return result


def judge(events: Events, candidates: Candidates, topology: Topology) -> dict[str, Outcome]:
    """The outcomes of the events that have candidates."""
    labels = (
        events.jets["label"][events.starts[candidates.found, None] + _slots(candidates, topology)]
        - 1
    )
    outcomes, all_right = {}, np.ones(len(labels), bool)
    for kind, size in topology.sizes.items():
        tables, order = Tables(topology, size, False, torch.device("cpu")), np.arange(size)
        slots = np.array([topology.nodes[i].slots for i in topology.kinds[kind]])
        # [events, candidates, true resonances, slots]: where each chosen jet belongs in each truth
        place = labels[:, slots][:, :, None].astype(int) - slots[:, :1]
        inside = np.all((place >= 0) & (place < size), axis=-1)
        arranged = tables.find(kind, np.where(inside[..., None], place, order)) == tables.find(
            kind, order
        )
        right = np.any(inside & arranged, axis=2)
        outcomes[kind] = Outcome(
            right, candidates.collections[kind]["prob"], candidates.collections[kind]["mass"]
        )
        all_right &= right.all(1)
    mass = system_mass(candidates.to_awkward()[candidates.found], topology)
    return {
        EVENT: Outcome(all_right[:, None], candidates.prob[candidates.found, None], mass[:, None])
    } | outcomes


def _true_mass(events: Events, pairton: Pairton) -> Array:
    """Build candidates from the matched jets; in which slots they sit does not change their sum."""
    topology, slots = pairton.topology, len(pairton.topology.slots)
    matched = events.with_jets(mask=events.jets["label"] > 0)
    selected = select(matched, pairton.selection, topology, slots)
    results = [
        (g, np.tile(np.arange(slots), (len(g), 1)), np.zeros((1, 1))) for g in selected.groups
    ]
    truth, mass = build(matched, selected.status, results, topology), np.full(len(events), np.nan)
    mass[truth.found] = system_mass(truth.to_awkward()[truth.found], topology)
    return mass


def selected_events(
    pairton: Pairton,
    files: Sequence[str | Path],
    tree: str | None,
    min_btags: int,
    advance: Callable[[int], None],
) -> Iterator[Events]:
    """The events with enough jets and tags, holding their selected jets alone."""
    topology = pairton.topology
    for path in files:
        with open_labelled(path, tree, pairton.columns, topology) as file:
            for number, chunk in enumerate(file.labelled_chunks(_CHUNK)):
                events = seen(chunk, Response.of(file.description), number)
                events = events.keep_jets(passing_jets(events, pairton.selection, topology)[0])
                usable = select(events, pairton.selection, topology, len(topology.slots)).usable
                yield events.keep(usable & (events.count(events.jets["btag"]) >= min_btags))
                advance(len(chunk))


def evaluate(
    pairton: Pairton,
    files: Sequence[str | Path],
    *,
    tree: str | None = None,
    min_btags: int | None = None,
    advance: Callable[[int], None] = lambda events: None,
) -> Outcomes:
    """Run the model and the chi-squared baseline on the selected events of labelled files."""
    topology = pairton.topology
    tags = topology.min_btags if min_btags is None else min_btags
    chunks = gathered(selected_events(pairton, files, tree, tags, advance), _CHUNK)
    if not (first := next(chunks, None)):
        raise PairtonError(
            f"no event has {len(topology.slots)} selected jets and {tags} b-tags"
            f"{' and one lepton' if topology.leptons else ''}; loosen the cuts or --min-btags"
        )
    methods = {pairton.decoder: None, BASELINE: ChiSquared.calibrated(pairton.model.network, first)}

    jets, masses, matched = [], [], []
    judged: dict[str, list[dict[str, Outcome]]] = {name: [] for name in methods}
    for events in chain([first], chunks):
        present = slot_jets(events, topology) >= 0
        counts = {
            kind: sum(
                present[:, topology.nodes[i].slots].all(1).astype(np.int8)
                for i in topology.kinds[kind]
            )
            for kind in reversed(topology.sizes)
        }
        matched.append({EVENT: present.all(1).astype(np.int8)} | counts)
        jets.append(events.counts)
        masses.append(_true_mass(events, pairton))
        for name, assign in methods.items():
            judged[name].append(judge(events, pairton.reconstruct(events, assign), topology))

    def joined(parts: list[dict[str, Outcome]], kind: str) -> Outcome:
        return Outcome(
            *map(np.concatenate, zip(*(vars(part[kind]).values() for part in parts), strict=True))
        )

    return Outcomes(
        topology,
        np.concatenate(jets),
        np.concatenate(masses),
        {kind: np.concatenate([counts[kind] for counts in matched]) for kind in matched[0]},
        {
            name: {kind: joined(parts, kind) for kind in matched[0]}
            for name, parts in judged.items()
        },
    )
