"""Split a sample into jobs, run them on all cores and write one file."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.atomic import replacing
from pairton_hep.io.labelled import write_labelled
from pairton_hep.parallel import available_cores, ordered_map
from pairton_hep.selection import Selection
from pairton_hep.simulation import fast, full
from pairton_hep.simulation.response import Response
from pairton_hep.simulation.setup import Setup

T = TypeVar("T")
Advance = Callable[[int], None]

_FULL_JOB, _FAST_JOB = 2_000, 25_000


def _jobs(
    job: Callable[[int, int, Path], T], events: int, size: int, seed: int, threads: int | None, advance: Advance
) -> Iterator[T]:
    """Results in order. The split depends on neither the cores nor the timing, only on the size."""
    size = min(size, max(size // 8, -(-events // 16)))
    sizes = [min(size, events - start) for start in range(0, events, size)]
    # Pythia takes seeds up to 900 million. Those below 10,000 are left to samples made by hand.
    seeds = np.random.default_rng(seed).integers(10_000, 900_000_000, len(sizes)).tolist()

    def in_folder(i: int) -> T:
        with tempfile.TemporaryDirectory(prefix="pairton-") as folder:
            result = job(sizes[i], seeds[i], Path(folder))
        advance(sizes[i])
        return result

    yield from ordered_map(in_folder, range(len(sizes)), threads or available_cores())


def preselect(events: Events, slots: int, pt_min: float) -> Events:
    """Drop the events that no selection could use."""
    keep = events.count(events.jets["pt"] > pt_min) >= slots
    return events.keep(keep & (events.columns.get("n_leptons", 1) == 1))


def _description(setup: Setup, events: int, seed: int) -> dict[str, Any]:
    return {
        "topology": setup.topology.model_dump(),
        "card": setup.card.name,
        "radius": setup.radius,
        "pythia": setup.settings,
        "generated": events,
        "seed": seed,
    }


def simulate_full(
    setup: Setup, output: Path, events: int, seed: int, threads: int | None, advance: Advance
) -> int:
    """Write a labelled ntuple of Delphes jets; return the number of events kept."""

    def job(size: int, seed: int, folder: Path) -> Events:
        path = full.run_delphes(setup, size, seed, folder, truth=True)
        labelled = full.read_labelled(path, setup.topology)
        return preselect(labelled, len(setup.topology.slots), Selection().pt_min)

    chunks = _jobs(job, events, _FULL_JOB, seed, threads, advance)
    return write_labelled(output, chunks, _description(setup, events, seed))


def shower(
    setup: Setup, events: int, seed: int, threads: int | None, advance: Advance
) -> Iterator[Events]:
    """Chunks of labelled parton jets."""
    if setup.radius is None:
        raise PairtonError("the fast mode needs a named detector, not a card; add --fit-to for yours")

    def job(size: int, seed: int, folder: Path) -> Events:
        return preselect(fast.run_showers(setup, size, seed, folder), 0, 0)

    return _jobs(job, events, _FAST_JOB, seed, threads, advance)


def simulate_fast(
    setup: Setup,
    response: Response,
    output: Path,
    events: int,
    seed: int,
    threads: int | None,
    advance: Advance,
) -> int:
    """Write parton jets, with the response that `train` and `evaluate` apply to them."""
    description = _description(setup, events, seed) | {"response": response.model_dump()}
    return write_labelled(output, shower(setup, events, seed, threads, advance), description)


def simulate_delphes_file(
    setup: Setup, output: Path, events: int, seed: int, threads: int | None, advance: Advance
) -> int:
    """Write Delphes' own format, without truth and without the jets' constituents."""
    with tempfile.TemporaryDirectory(prefix="pairton-") as scratch, replacing(output) as temporary:

        def job(size: int, seed: int, folder: Path) -> Path:
            path = full.run_delphes(setup, size, seed, folder, truth=False)
            return path.rename(Path(scratch) / f"{seed}.root")

        parts = list(_jobs(job, events, _FULL_JOB, seed, threads, advance))
        merger = Path(__file__).with_name("merge_worker.py")
        setup.installation.run("python", "-P", merger, temporary, *parts, folder=Path(scratch))
    return events
