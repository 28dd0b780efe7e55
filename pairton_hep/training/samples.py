"""Labelled files as an endless stream of shuffled blocks, in constant memory.

Each file is read once, which includes any truth matching, and set aside on disk in small blocks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.labelled import open_labelled
from pairton_hep.layout import Columns
from pairton_hep.simulation.response import Response, seen
from pairton_hep.simulation.tagging import TagRates
from pairton_hep.topology import Topology

BLOCK = 2048
_TAG_RATE_BLOCKS = 50
_HELD_OUT_SHARE = 10  # one event in so many, from the start of each file
_HELD_OUT_EVENTS = 30_000  # at most, over all files


@dataclass(frozen=True)
class Source:
    """A labelled file. With `share` 2, each of its events is drawn twice as often as others."""

    path: str | Path
    share: float = 1.0


@dataclass(frozen=True)
class Sample:
    blocks: list[Path]
    events: int
    share: float
    response: Response | None
    """For parton jets from the fast mode."""
    tags: TagRates | None
    """Where the file has the flavours to draw its tags again."""
    held_out: Events

    def load(self, block: Path) -> Events:
        with np.load(block) as arrays:
            jets, columns = ({k[2:]: arrays[k] for k in arrays if k[:2] == p} for p in ("j_", "e_"))
            return Events(arrays["counts"], jets, columns)

    def as_simulated(self, blocks: int) -> list[Events]:
        """The first blocks, the same each time."""
        return [
            seen(self.load(block), self.response, i) for i, block in enumerate(self.blocks[:blocks])
        ]


def prepare(
    sources: Sequence[Source],
    tree: str | None,
    columns: Columns,
    topology: Topology,
    folder: Path,
    *,
    hold_out: bool,
) -> list[Sample]:
    samples = []
    for number, source in enumerate(sources):
        blocks, held, for_rates, total = list[Path](), list[Events](), list[Events](), 0
        wanted = hold_out * _HELD_OUT_EVENTS // len(sources)
        with open_labelled(source.path, tree, columns, topology) as file:
            for events in file.labelled_chunks(BLOCK):
                if len(for_rates) < _TAG_RATE_BLOCKS:
                    for_rates.append(events)
                position = np.arange(len(events))
                aside = (position % _HELD_OUT_SHARE == 0) & (position < wanted * _HELD_OUT_SHARE)
                if wanted or not held:
                    held.append(events.keep(aside))
                    wanted -= len(held[-1])
                    events = events.keep(~aside)
                total += len(events)
                blocks.append(folder / f"{number}-{len(blocks)}.npz")
                arrays = {f"j_{k}": v for k, v in events.jets.items()} | {
                    f"e_{k}": v for k, v in events.columns.items()
                }
                np.savez(blocks[-1], allow_pickle=False, counts=events.counts, **arrays)
            response = Response.of(file.description)
        if not total:
            raise PairtonError(f"{source.path}: has no events to train on; leave it out")
        measured = Events.concatenate(for_rates)
        # A model's own per-jet inputs may be tagger scores, which must stay in step with the tags.
        redraw = "flavor" in measured.jets and not topology.jet_inputs
        tags = response.tags if response else TagRates.measure(measured) if redraw else None
        held_out = seen(Events.concatenate(held), response, 0)
        samples.append(Sample(blocks, total, source.share, response, tags, held_out))
    return samples


def stream(samples: Sequence[Sample], rng: np.random.Generator) -> Iterator[tuple[Sample, Events]]:
    """Blocks without end. Each sample gives all its blocks before it repeats one."""
    chance = np.array([sample.share * len(sample.blocks) for sample in samples])
    queues: list[list[int]] = [[] for _ in samples]
    while True:
        i = rng.choice(len(samples), p=chance / chance.sum())
        queues[i] = queues[i] or rng.permutation(len(samples[i].blocks)).tolist()
        yield samples[i], samples[i].load(samples[i].blocks[queues[i].pop()])
