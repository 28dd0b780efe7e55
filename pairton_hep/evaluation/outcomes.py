"""Run a model and the chi-squared baseline on labelled files, and note what each gets right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from pairton_hep.common.errors import PairtonError, option
from pairton_hep.evaluation.chi2 import ChiSquared
from pairton_hep.evaluation.true_momenta import TrueResonances, found_by_momentum
from pairton_hep.inputs.events import Array, Events, gathered
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.inputs.likelihood_ratios import TaggerCalibration
from pairton_hep.inputs.truth import slot_jets
from pairton_hep.outputs import matching
from pairton_hep.outputs.assignments import Assignments, polar
from pairton_hep.reconstruct import Pairton
from pairton_hep.simulation.response import Response, seen
from pairton_hep.topology import Topology

BASELINE = "chi2"
EVENT = "Event"
_CHUNK = 20_000


@dataclass(frozen=True)
class Outcome:
    """One method's candidates of one kind, or its whole answers for `EVENT`.

    Each array is [selected events, resonances].
    """

    given: Array
    """Whether there is a candidate."""
    match: Array
    """`matching.RIGHT`, `WRONG` or `UNMATCHED`."""
    prob: Array
    mass: Array
    kind: Array
    """Its `Kind`."""

    @property
    def right(self) -> Array:
        return self.given & (self.match == matching.RIGHT)

    def of_kind(self, kind: int) -> Outcome:
        return replace(self, given=self.given & (self.kind == kind))


@dataclass(frozen=True)
class Outcomes:
    topology: Topology
    jets: Array
    """[selected events]: the number of selected jets."""
    true_mass: Array
    """[selected events]: the mass of the matched jets and leptons; NaN unless fully matched."""
    matched: dict[str, Array]
    """For `EVENT` and each kind: [selected events], how many true ones could be found."""
    methods: dict[str, dict[str, Outcome]]
    true_resonances: dict[str, TrueResonances]
    """Of all generated events, where the files have the true quarks."""


def _system_mass(assignments: Assignments) -> Array:
    outermost = (i for i, node in enumerate(assignments.topology.nodes) if node.parent is None)
    return polar(np.sum([assignments.momentum(position) for position in outermost], axis=0))["mass"]


def _outcomes(assignments: Assignments, rows: Array) -> dict[str, Outcome]:
    """For the chunk's events that are among `rows`; those that got no answer have none given."""
    topology, judged = assignments.topology, matching.judge(assignments)

    def table(columns: list[Array]) -> Array:
        return np.stack([assignments.per_event(column, 0)[rows] for column in columns], 1)

    complete = np.all([judged.present[i] for i in topology.roots], axis=0)
    whole = [
        complete,
        judged.event_match(),
        assignments.probabilities[:, -1],
        _system_mass(assignments),
        0 * complete,
    ]
    outcomes = {EVENT: Outcome(*(table([column]) for column in whole))}
    for kind in reversed(topology.sizes):
        fields = [assignments.resonance(position) for position in topology.kinds[kind]]
        outcomes[kind] = Outcome(
            table(
                [
                    judged.present[i] & (f["mass"] >= 0)
                    for i, f in zip(topology.kinds[kind], fields, strict=True)
                ]
            ),
            table([judged.match(position) for position in topology.kinds[kind]]),
            table([found["prob"] for found in fields]),
            table([found["mass"] for found in fields]),
            table([assignments.kind_of(position) for position in topology.kinds[kind]]),
        )
    return outcomes


def _truth(assignments: Assignments, rows: Array) -> tuple[dict[str, Array], Array]:
    """`Outcomes.matched` and `Outcomes.true_mass` for one chunk."""
    topology, events, judged = assignments.topology, assignments.events, matching.judge(assignments)
    matched = {EVENT: np.all([judged.matched[i] for i in topology.roots], axis=0).astype(int)}
    matched |= {kind: judged.count(judged.matched, kind) for kind in reversed(topology.sizes)}
    jets = slot_jets(events, topology)[assignments.selected.usable]
    true = replace(assignments, jets=jets, large_jets=None)
    mass = np.where(true.whole, _system_mass(true), np.nan)
    return {
        k: assignments.per_event(v, 0)[rows] for k, v in matched.items()
    }, assignments.per_event(mass, np.nan)[rows]


def labelled_events(
    pairton: Pairton, files: Sequence[str | Path], advance: Callable[[int], None]
) -> Iterator[Events]:
    """Events as the detector saw them, with their selected jets alone."""
    for path in files:
        with open_labelled(path, pairton.options, pairton.topology) as file:
            for number, chunk in enumerate(file.labelled_chunks(_CHUNK)):
                events = seen(chunk, Response.of(file.description), number)
                yield events.keep_jets(pairton.eligible(events)[1])
                advance(len(chunk))


def evaluate(
    pairton: Pairton,
    files: Sequence[str | Path],
    *,
    min_btags: int | None = None,
    advance: Callable[[int], None] = lambda events: None,
) -> Outcomes:
    """Events are selected if the model can reconstruct them and they have `min_btags` tags."""
    topology, method = pairton.topology, pairton.model.network.decoder
    if min_btags is None:
        tagger = TaggerCalibration.load(pairton.options.tagger) if pairton.options.tagger else None
        tag = (tagger.with_its_tag(pairton.options) if tagger else pairton.options).btag
        min_btags = 0 if tag == "none" else topology.min_btags

    def is_selected(events: Events) -> Array:
        return pairton.eligible(events)[0] & (events.count(events.jets["btag"]) >= min_btags)

    def needed(events: Events) -> Events:
        """Efficiencies against the true pT are among all generated events."""
        in_part = pairton.options.partial or pairton.options.fatjets
        return (
            events
            if in_part and events.quarks is not None
            else replace(events.keep(is_selected(events)), quarks=None)
        )

    chunks = gathered(map(needed, labelled_events(pairton, files, advance)), _CHUNK)
    if not (first := next(chunks, None)) or not is_selected(first).any():
        raise PairtonError(
            f"no event has {len(topology.slots)} selected jets and {min_btags} b-tags"
            f"{' and one lepton' if topology.leptons else ''}; "
            f"loosen the cuts or {option('min_btags')}"
        )
    chi2 = ChiSquared.calibrated(pairton.model.network, first)
    plain = replace(
        pairton,
        options=pairton.options.model_copy(
            update={"partial": False, "fatjets": None, "top_k": 0, "tagged_b": False}
        ),
    )

    def work(events: Events) -> Outcomes:
        rows, ours = is_selected(events), pairton.assign(events)
        baseline = plain.assign(replace(events, large_jets=None), chi2)
        matched, true_mass = _truth(ours, rows)
        methods = {method: _outcomes(ours, rows), BASELINE: _outcomes(baseline, rows)}
        return Outcomes(
            topology, events.counts[rows], true_mass, matched, methods, found_by_momentum(ours)
        )

    pieces = (
        piece
        for chunk in chain([first], chunks)
        for piece in chunk.split(pairton.chunk_size(len(chunk)))
    )
    return _joined(list(pairton.on_threads(work, pieces)))


def _joined(parts: list[Outcomes]) -> Outcomes:
    def join(items: list[object]) -> object:
        """Concatenate the arrays inside equal nests of dictionaries and data classes."""
        if isinstance(first := items[0], np.ndarray):
            return np.concatenate(items)  # type: ignore[arg-type]
        if isinstance(first, Topology):
            return first
        tables = [item if isinstance(item, dict) else vars(item) for item in items]
        joined = {key: join([t[key] for t in tables if key in t]) for key in tables[0]}
        return joined if isinstance(first, dict) else type(first)(**joined)

    result = join(list(parts))
    assert isinstance(result, Outcomes)
    return result
