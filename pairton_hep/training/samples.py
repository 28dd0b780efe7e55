"""Labelled files as an endless stream of shuffled blocks, in constant memory.

Each file is read once, which includes any truth matching, and set aside on disk in small blocks.
"""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.options import InputOptions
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
    """In the blocks."""
    share: float
    response: Response | None
    """For parton jets from the fast mode."""
    tags: TagRates | None
    """Where the file has the flavours to draw its tags again."""
    held_out: Events
    has_all_events: bool
    """Whether events with too few jets were kept, as in data."""
    checksum: str
    """Of the events that were read."""

    def load(self, block: Path) -> Events:
        with np.load(block) as arrays:
            jets, columns, large = (
                {name[2:]: arrays[name] for name in arrays if name.startswith(prefix)}
                for prefix in ("j_", "e_", "l_")
            )
            large_jets = Events(arrays["large_counts"], large) if large else None
            return Events(arrays["counts"], jets, columns, large_jets)

    def as_simulated(self, blocks: int) -> list[Events]:
        """The first blocks, the same each time."""
        return [
            seen(self.load(block), self.response, i) for i, block in enumerate(self.blocks[:blocks])
        ]


def prepare(
    sources: Sequence[Source],
    options: InputOptions,
    topology: Topology,
    folder: Path,
    *,
    hold_out: bool,
    matched_only: bool = False,
) -> list[Sample]:
    """With `matched_only`, blocks leave out the events in which a quark has no jet at all."""
    wanted = hold_out * _HELD_OUT_EVENTS // max(len(sources), 1)
    labelled_jets = matched_only * len(topology.slots)
    return [
        _set_aside(
            source, options, topology, Path(tempfile.mkdtemp(dir=folder)), wanted, labelled_jets
        )
        for source in sources
    ]


def _set_aside(
    source: Source,
    options: InputOptions,
    topology: Topology,
    folder: Path,
    to_hold_out: int,
    labelled_jets: int,
) -> Sample:
    blocks, held, for_rates = list[Path](), list[Events](), list[Events]()
    total, stored, digest = 0, 0, hashlib.sha256()
    with open_labelled(source.path, options, topology) as file:
        response = Response.of(file.description)
        for events in file.labelled_chunks(BLOCK):
            if len(for_rates) < _TAG_RATE_BLOCKS:
                for_rates.append(events)
            for array in _arrays(events).values():
                digest.update(np.ascontiguousarray(array).data)
            position = np.arange(len(events))
            aside = (position % _HELD_OUT_SHARE == 0) & (position < to_hold_out * _HELD_OUT_SHARE)
            if to_hold_out or not held:
                held.append(events.keep(aside))
                to_hold_out -= len(held[-1])
                events = events.keep(~aside)
            total += len(events)
            events = events.keep(events.count(events.jets["label"] > 0) >= labelled_jets)
            if events.large_jets is not None:  # only the head for large jets will be trained
                events = events.keep(events.large_jets.counts > 0)
            stored += len(events)
            blocks.append(folder / f"{len(blocks)}.npz")
            np.savez(blocks[-1], allow_pickle=False, **_arrays(events))
    if not total:
        raise PairtonError(f"{source.path}: has no events to train on; leave it out")
    measured = Events.concatenate(for_rates)
    # A model's own per-jet inputs may be tagger scores, which must stay in step with the tags.
    redraw = "flavor" in measured.jets and not topology.jet_inputs and not options.tagger
    tags = response.tags if response else TagRates.measure(measured) if redraw else None
    has_all = bool(np.mean(measured.count(measured.jets["pt"] > 0) < len(topology.slots)) > 0.01)
    held_out = seen(Events.concatenate(held), response, 0)
    return Sample(
        blocks, stored, source.share, response, tags, held_out, has_all, digest.hexdigest()
    )


def _arrays(events: Events) -> dict[str, Array]:
    arrays = {"counts": events.counts} | {f"j_{k}": v for k, v in events.jets.items()}
    arrays |= {f"e_{k}": v for k, v in events.columns.items()}
    if (large := events.large_jets) is not None:
        large = large.masking(np.ones(len(large.owner), bool))
        arrays |= {"large_counts": large.counts} | {f"l_{k}": v for k, v in large.jets.items()}
    return arrays


def stream(samples: Sequence[Sample], rng: np.random.Generator) -> Iterator[tuple[Sample, Events]]:
    """Blocks without end. Each sample gives all its blocks before it repeats one."""
    chance = np.array([sample.share * len(sample.blocks) for sample in samples])
    queues: list[list[int]] = [[] for _ in samples]
    while True:
        i = rng.choice(len(samples), p=chance / chance.sum())
        queues[i] = queues[i] or rng.permutation(len(samples[i].blocks)).tolist()
        yield samples[i], samples[i].load(samples[i].blocks[queues[i].pop()])
