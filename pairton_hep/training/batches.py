"""From labelled events to shuffled batches of one multiplicity."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from pairton_hep.engine import event_size
from pairton_hep.errors import PairtonError
from pairton_hep.events import Array, Events
from pairton_hep.model.joint import largest_exact
from pairton_hep.model.network import Network
from pairton_hep.selection import Selection, select
from pairton_hep.training.augment import WIDEST, redraw
from pairton_hep.training.samples import Sample, stream

_BLOCKS_PER_SHUFFLE = 48
_TRIES = 5
_COMPLETE_SHARE = 0.6
_KEPT_WITH_FEW_TAGS = 0.4


@dataclass(frozen=True)
class Batch:
    inputs: Array
    """[columns, tokens, batch]"""
    slots: Array
    """[slots, batch]: the true jet of each slot, or -1."""
    boost: Array
    """[batch]: the log of how much likelier a complete event was to be kept than another."""

    def __len__(self) -> int:
        return len(self.boost)

    def __getitem__(self, rows: slice | Array) -> Batch:
        return Batch(self.inputs[..., rows], self.slots[:, rows], self.boost[rows])

    def __add__(self, other: Batch) -> Batch:
        return Batch(
            *(
                np.concatenate(pair, axis=-1)
                for pair in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )

    def tensor(self, device: torch.device) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.inputs)).to(device)

    @property
    def complete(self) -> Array:
        return np.all(self.slots >= 0, axis=0)


def group(events: Events, selection: Selection, network: Network) -> dict[int, Batch]:
    """All usable events, by multiplicity. The loss needs the exact sum, which caps the jets."""
    topology, most = network.topology, largest_exact(network.topology, network.config.max_jets)
    result = {}
    for found in select(events, selection, topology, most).groups:
        slots = np.full((len(topology.slots) + 1, len(found)), -1)
        slots[events.jets["label"][found.jets], np.arange(len(found))[:, None]] = np.arange(
            found.jets.shape[1]
        )
        result[found.jets.shape[1]] = Batch(
            found.inputs, slots[1:], np.zeros(len(found), np.float32)
        )
    return result


def batch_size(network: Network, jets: int, usual: int) -> int:
    """Fewer of the busiest events, so that no step takes much longer or more memory than others."""
    ordinary = event_size(network, len(network.topology.slots) + 2)
    return max(1, min(usual, 2 * usual * ordinary // event_size(network, jets)))


def training_batches(
    samples: Sequence[Sample],
    network: Network,
    selection: Selection,
    size: int,
    vary: bool,
    rng: np.random.Generator,
) -> Iterator[tuple[Batch, float]]:
    """Batches without end, each with the number of events that were read to fill it.

    Complete events teach the most, so others are thinned; `Batch.boost` lets the loss undo that
    exactly. Events with few b-tags are thinned too, which needs no correction: it is a cut on
    what the network sees.
    """
    blocks, waiting, barren = stream(samples, rng), dict[int, Batch](), 0
    per_shuffle = min(_BLOCKS_PER_SHUFFLE, sum(len(sample.blocks) for sample in samples))
    while True:
        drawn = list(islice(blocks, per_shuffle))
        events = Events.concatenate(
            [redraw(e, sample, selection, vary, rng) for sample, e in drawn]
        )
        groups = group(events, WIDEST if vary else selection, network)
        complete = sum(int(batch.complete.sum()) for batch in groups.values())
        others = sum(map(len, groups.values())) - complete
        barren = 0 if complete else barren + 1
        if barren == _TRIES:
            raise PairtonError(
                f"no fully matched {network.topology.name} event passes the selection; check the "
                "topology, the cuts and the files"
            )
        if not complete:
            continue
        kept = min(1.0, complete * (1 / _COMPLETE_SHARE - 1) / max(others, 1))
        ready = []
        for jets, batch in groups.items():
            tagged = batch.inputs[4].sum(0) >= network.topology.min_btags
            chance = np.where(batch.complete, 1, kept) * np.where(tagged, 1, _KEPT_WITH_FEW_TAGS)
            batch = Batch(batch.inputs, batch.slots, batch.boost - math.log(kept))
            batch = batch[rng.permutation(np.flatnonzero(rng.random(len(batch)) < chance))]
            batch = waiting[jets] + batch if jets in waiting else batch
            step = batch_size(network, jets, size)
            ready += [
                batch[start : start + step] for start in range(0, len(batch) - step + 1, step)
            ]
            waiting[jets] = batch[len(batch) - len(batch) % step :]
        if not ready and waiting:  # a tiny sample must not be repeated within one batch
            ready, waiting = [batch for batch in waiting.values() if len(batch)], {}
        for i in rng.permutation(len(ready)):
            yield ready[i], len(events) / len(ready)
