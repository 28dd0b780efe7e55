"""Split a sample into jobs, run them on all cores and write one file."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pairton_hep.errors import PairtonError, listing
from pairton_hep.events import Events, gathered
from pairton_hep.io.atomic import replacing
from pairton_hep.io.labelled import open_labelled, write_labelled
from pairton_hep.layout import Columns
from pairton_hep.parallel import available_cores, ordered_map
from pairton_hep.selection import Selection
from pairton_hep.simulation import fast, full
from pairton_hep.simulation.fit import fit_response
from pairton_hep.simulation.response import Response
from pairton_hep.simulation.setup import DETECTORS, Setup

T = TypeVar("T")

_FULL_JOB, _FAST_JOB = 2_000, 25_000
_FIT_COLLISIONS, _FIT_EVENTS = 100_000, 300_000


@dataclass(frozen=True)
class Jobs:
    events: int
    seed: int
    threads: int | None = None
    advance: Callable[[int], None] = lambda events: None

    def map(self, job: Callable[[int, int, Path], T], most: int) -> Iterator[T]:
        """Call job(events, seed, scratch folder). The split does not depend on the cores."""
        size = min(most, max(most // 8, -(-self.events // 16)))
        sizes = [min(size, self.events - start) for start in range(0, self.events, size)]
        # Pythia takes seeds up to 900 million. Those below 10,000 are left to samples made by hand.
        seeds = np.random.default_rng(self.seed).integers(10_000, 900_000_000, len(sizes)).tolist()

        def in_folder(i: int) -> T:
            with tempfile.TemporaryDirectory(prefix="pairton-") as folder:
                result = job(sizes[i], seeds[i], Path(folder))
            self.advance(sizes[i])
            return result

        return ordered_map(in_folder, range(len(sizes)), self.threads or available_cores())


def _description(setup: Setup, jobs: Jobs) -> dict[str, Any]:
    return {
        "topology": setup.topology.model_dump(),
        "card": setup.card.name,
        "radius": setup.radius,
        "pythia": setup.settings,
        "generated": jobs.events,
        "seed": jobs.seed,
    }


def simulate_full(setup: Setup, output: Path, jobs: Jobs) -> int:
    """Write a labelled ntuple of Delphes jets; return the number of events kept."""

    def job(size: int, seed: int, folder: Path) -> Events:
        events = full.read_labelled(
            full.run_delphes(setup, size, seed, folder, truth=True), setup.topology
        )
        enough = events.count(events.jets["pt"] > Selection().pt_min) >= len(setup.topology.slots)
        return events.keep(enough & (events.columns.get("n_leptons", 1) == 1))

    return write_labelled(output, jobs.map(job, _FULL_JOB), _description(setup, jobs))


def shower(setup: Setup, jobs: Jobs) -> Iterator[Events]:
    """Chunks of labelled parton jets."""
    return jobs.map(
        lambda size, seed, folder: fast.run_showers(setup, size, seed, folder), _FAST_JOB
    )


def response_for(setup: Setup, detector: str, reference: str | Path | None, jobs: Jobs) -> Response:
    """The shipped response of a named detector, or one fitted to a labelled file."""
    if reference is None:
        if detector not in DETECTORS:
            raise PairtonError(
                f"responses come only for {listing(DETECTORS)}; fit one with --fit-to"
            )
        return Response.shipped(detector)
    with open_labelled(reference, None, Columns(), setup.topology) as file:
        events = list(islice(gathered(file.labelled_chunks(_FIT_EVENTS), _FIT_EVENTS), 1))
    if not events or "flavor" not in events[0].jets:
        raise PairtonError(
            f"{reference}: the fit needs jets with their flavour, as simulate writes them"
        )
    partons = Events.concatenate(list(shower(setup, replace(jobs, events=_FIT_COLLISIONS))))
    return fit_response(partons, events[0], setup.topology)


def simulate_fast(setup: Setup, response: Response, output: Path, jobs: Jobs) -> int:
    """Write parton jets, with the response that `train` and `evaluate` apply to them."""
    description = _description(setup, jobs) | {"response": response.model_dump()}
    return write_labelled(output, shower(setup, jobs), description)


def simulate_delphes_file(setup: Setup, output: Path, jobs: Jobs) -> int:
    """Write Delphes' own format, without truth and without the jets' constituents."""
    with tempfile.TemporaryDirectory(prefix="pairton-") as scratch, replacing(output) as temporary:

        def job(size: int, seed: int, folder: Path) -> Path:
            path = full.run_delphes(setup, size, seed, folder, truth=False)
            return path.rename(Path(scratch) / f"{seed}.root")

        parts = list(jobs.map(job, _FULL_JOB))
        merger = Path(__file__).with_name("merge_worker.py")
        setup.installation.run("python", "-P", merger, temporary, *parts, folder=Path(scratch))
    return jobs.events
