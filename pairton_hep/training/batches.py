"""From labelled events to shuffled batches of one multiplicity."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import RATIOS, Array, Events
from pairton_hep.inputs.selection import Needs, Selection, passing_jets, select
from pairton_hep.inputs.truth import is_right
from pairton_hep.model.config import JointConfig
from pairton_hep.model.network import Network
from pairton_hep.model.search import largest_exact
from pairton_hep.topology import Topology
from pairton_hep.training import augment
from pairton_hep.training.plan import Plan
from pairton_hep.training.samples import Sample, stream

_BLOCKS_PER_SHUFFLE = 48
_TRIES = 5
_KEPT_WITH_FEW_TAGS = 0.4


@dataclass(frozen=True)
class Batch:
    """Labelled events that have the same number of selected jets. Events are on the last axis."""

    inputs: Array
    """[columns, tokens, batch]"""
    slots: Array
    """[slots, batch]: the true jet of each slot, or -1."""
    enrichment: Array
    """[batch]: the log of how much likelier a fully matched event was to be kept than another."""
    labels: Array
    """[jets, batch]: each jet's slot + 1, or 0."""
    large_inputs: Array | None = None
    large_labels: Array | None = None
    """[large jets, batch]: the position + 1 of the resonance in each, or 0."""

    def __len__(self) -> int:
        return len(self.enrichment)

    def _arrays(self) -> list[Array]:
        return [array for array in vars(self).values() if array is not None]

    def __getitem__(self, rows: slice | Array) -> Batch:
        return Batch(*(array[..., rows] for array in self._arrays()))

    def __add__(self, other: Batch) -> Batch:
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return Batch(*(np.concatenate(pair, axis=-1) for pair in pairs))

    @property
    def complete(self) -> Array:
        """Whether each event is fully matched."""
        return np.all(self.slots >= 0, axis=0)

    def has_btags(self, topology: Topology) -> Array:
        return self.inputs[4].sum(0) >= topology.min_btags

    def judge(self, jets: Array, topology: Topology) -> Array:
        """[batch, resonances]: whether each is right, given the chosen jets [batch, slots]."""
        return is_right(np.take_along_axis(self.labels.T, jets, 1), topology)


def by_multiplicity(events: Events, selection: Selection, network: Network) -> list[Batch]:
    """All events that the network can learn from; if they have large jets, those with one."""
    topology, config, most = network.topology, network.config, network.config.max_jets
    fewest, exact = len(topology.slots), largest_exact(topology, most)
    if isinstance(config, JointConfig):
        fewest = min(topology.sizes.values()) if config.partial else fewest
        most = most if (config.searched_jets or most) <= exact else exact  # the loss must be exact
    batches = []
    for group in select(events, selection, topology, most, Needs(fewest)).groups:
        size, jets = group.jets.shape
        labels = events.jets["label"][group.jets]
        slots = np.full((len(topology.slots) + 1, size), -1)  # the first row takes unmatched jets
        slots[labels, np.arange(size)[:, None]] = np.arange(jets)
        batch = Batch(group.inputs, slots[1:], np.zeros(size, np.float32), labels.T)
        if events.large_jets is None:
            batches.append(batch)
        elif group.large_jets is not None:
            large = np.where(
                group.large_jets >= 0, events.large_jets.jets["label"][group.large_jets], 0
            )
            batches.append(replace(batch, large_inputs=group.large_inputs, large_labels=large.T))
    return batches


def _batch_size(batch: Batch, network: Network, usual: int) -> int:
    """Fewer of the busiest events, so that no step takes much longer or more memory than others."""
    ordinary = network.event_size(len(network.topology.slots) + 2)
    return max(1, min(usual, 2 * usual * ordinary // network.event_size(len(batch.labels))))


def in_batches(events: Batch, network: Network, usual: int) -> list[Batch]:
    size = _batch_size(events, network, usual)
    return [events[start : start + size] for start in range(0, len(events), size)]


def thinned(
    groups: list[Batch], topology: Topology, matched_share: float | None, rng: np.random.Generator
) -> list[Batch]:
    """Drop partly matched events at random until `matched_share` of the rest are fully matched.

    `Batch.enrichment` lets the loss undo that exactly. Events with few b-tags are thinned too,
    which needs no correction, because it is a cut on what the network sees. The rest are shuffled.
    """
    if matched_share is None:
        return [batch[rng.permutation(len(batch))] for batch in groups]
    complete = sum(int(batch.complete.sum()) for batch in groups)
    partial = sum(map(len, groups)) - complete
    kept = min(1.0, complete * (1 / matched_share - 1) / max(partial, 1))
    result = []
    for batch in groups:
        chance = np.where(batch.complete, 1, kept)
        if len(batch.labels) >= len(topology.slots):
            # A model that is given likelihood ratios does not see the tags.
            seen = batch.has_btags(topology) | (batch.inputs[7, 0] > 0)
            chance *= np.where(seen, 1, _KEPT_WITH_FEW_TAGS)
        rows = rng.permutation(np.flatnonzero(rng.random(len(batch)) < chance))
        result.append(replace(batch, enrichment=batch.enrichment - math.log(kept or 1))[rows])
    return result


def representative(
    events: Events, sample: Sample, selection: Selection, topology: Topology
) -> Events:
    """Without the events that have too few jets, if the sample has only a biased few of those."""
    if sample.has_all_events:
        return events
    return events.keep(
        events.count(passing_jets(events, selection, topology)[0]) >= len(topology.slots)
    )


def _draw(
    sample: Sample, events: Events, network: Network, plan: Plan, rng: np.random.Generator
) -> Events:
    events = augment.resampled(events, sample, rng)
    if not plan.vary:
        return representative(events, sample, plan.selection, network.topology)
    ratios = (
        isinstance(network.config, JointConfig)
        and network.config.context
        and not plan.inputs.tagger
    )
    events = augment.varied(events, sample, plan.selection, network.topology, rng, ratios=ratios)
    if ratios and RATIOS[0] not in events.jets:  # so that they survive being joined with others
        events = events.with_jets(**dict.fromkeys(RATIOS, np.zeros(len(events.owner), np.float32)))
        events = replace(events, columns=events.columns | {"has_ratios": np.zeros(len(events))})
    return representative(events, sample, augment.WIDEST, network.topology)


def training_batches(
    samples: Sequence[Sample],
    network: Network,
    plan: Plan,
    size: int,
    matched_share: float | None,
    rng: np.random.Generator,
) -> Iterator[tuple[Batch, float]]:
    """Batches without end, each with the number of events that were read to fill it."""
    blocks, waiting, barren = stream(samples, rng), dict[int, Batch](), 0
    per_shuffle = min(_BLOCKS_PER_SHUFFLE, sum(len(sample.blocks) for sample in samples))
    while True:
        drawn = list(islice(blocks, per_shuffle))
        events = Events.concatenate([_draw(*block, network, plan, rng) for block in drawn])
        groups = by_multiplicity(events, augment.WIDEST if plan.vary else plan.selection, network)
        useful = any(batch.complete.any() or batch.large_labels is not None for batch in groups)
        barren = 0 if useful else barren + 1
        if barren == _TRIES:
            raise PairtonError(
                f"no fully matched {network.topology.name} event passes the selection; check the "
                "topology, the cuts and the files"
            )
        ready = []
        for batch in thinned(groups, network.topology, matched_share, rng):
            jets = len(batch.labels)
            batch = waiting.pop(jets) + batch if jets in waiting else batch
            ready += in_batches(batch, network, size)
            if len(batch) % _batch_size(batch, network, size):
                waiting[jets] = ready.pop()
        if not ready:  # a tiny sample must not be repeated within one batch
            ready, waiting = list(waiting.values()), {}
        for i in rng.permutation(len(ready)):
            yield ready[i], sum(len(events) for _, events in drawn) / len(ready)
