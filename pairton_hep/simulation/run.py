"""Split a sample into jobs, run them on all cores and write one file."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any, TypeVar

import awkward as ak
import numpy as np

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.parallel import available_cores, ordered_map
from pairton_hep.common.root_files import creating, open_root
from pairton_hep.inputs.events import Events, gathered
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.inputs.selection import Selection
from pairton_hep.inputs.truth import Quarks
from pairton_hep.inputs.weights import SAMPLE_KEY
from pairton_hep.options import InputOptions
from pairton_hep.simulation import fast, full, lhe
from pairton_hep.simulation.fit import fit_response
from pairton_hep.simulation.installation import CrashError
from pairton_hep.simulation.response import SHIPPED, Response
from pairton_hep.simulation.setup import Generated, Job, Setup
from pairton_hep.simulation.writing import TREE, append

T = TypeVar("T")

_FULL_JOB, _FAST_JOB = 2_000, 25_000
_JOBS_PER_MASS_RANGE = 150
_FIT_COLLISIONS, _FIT_EVENTS = 100_000, 300_000


@dataclass(frozen=True)
class Jobs:
    events: int
    seed: int
    threads: int | None = None
    advance: Callable[[int], None] = lambda events: None

    def map(self, work: Callable[[Job], T], setup: Setup, most: int) -> Iterator[T]:
        """Do the `work` in jobs of at `most` so many events. The split is the same on any cores."""
        size = min(most, max(most // 8, -(-self.events // 16)))
        if ranges := _mass_ranges(setup):  # a job has one mass
            size = min(most, max(100, -(-self.events // _JOBS_PER_MASS_RANGE)))
        sizes = [min(size, self.events - start) for start in range(0, self.events, size)]
        rng = np.random.default_rng(self.seed)
        # Pythia takes seeds up to 900 million. Those below 10,000 are left to samples made by hand.
        seeds = rng.integers(10_000, 900_000_000, len(sizes)).tolist()
        steps = {code: (rng.permutation(len(sizes)) + rng.random()) / len(sizes) for code in ranges}
        spare_seeds = rng.integers(10_000, 900_000_000, len(sizes)).tolist()

        def in_folder(number: int, events: str | None, seed: int) -> T:
            settings = [*setup.settings, "Random:setSeed = on", f"Random:seed = {seed}"]
            settings += [  # evenly in the logarithm, which favours no scale
                f"{code}:m0 = {low * (high / low) ** steps[code][number]}"
                for code, (low, high) in ranges.items()
            ]
            with tempfile.TemporaryDirectory(prefix="pairton-") as folder:
                if events:
                    Path(folder, "job.lhe").write_text(events)
                    settings += ["Beams:frameType = 4", "Beams:LHEF = job.lhe"]
                return work(Job(sizes[number], seed, tuple(settings), Path(folder)))

        def one_job(item: tuple[int, str | None]) -> T:
            """One event that crashes a program must not cost the whole sample."""
            number, events = item
            try:
                result = in_folder(number, events, seeds[number])
            except CrashError:
                result = in_folder(number, events, spare_seeds[number])
            self.advance(sizes[number])
            return result

        pieces = lhe.pieces(setup.lhe, sizes) if setup.lhe else repeat(None, len(sizes))
        threads = self.threads or available_cores()
        return ordered_map(one_job, enumerate(pieces), threads, cancel=setup.installation.stop)


def _mass_ranges(setup: Setup) -> dict[int, tuple[float, float]]:
    """Those of the topology, unless a setting or a Les Houches file fixes the mass."""
    fixed = {setting.replace(" ", "").partition(":m0=")[0] for setting in setup.settings}
    return {
        resonance.pdg_id: resonance.mass_range
        for resonance in setup.topology.resonances.values()
        if resonance.mass_range and str(resonance.pdg_id) not in fixed and not setup.lhe
    }


def _description(setup: Setup, jobs: Jobs, parts: list[tuple[int, float, float]]) -> dict[str, Any]:
    """`parts` has each job's collisions, cross-section and sum of weights."""
    collisions, cross_sections, weights = np.array(parts).T
    return {
        "topology": setup.topology.model_dump(),
        "card": setup.card.path.name,
        "radius": setup.radius,
        "pythia": setup.settings,
        "lhe": setup.lhe.name if setup.lhe else None,
        "generated": int(collisions.sum()),
        "seed": jobs.seed,
        "cross_section_pb": float(collisions @ cross_sections / max(collisions.sum(), 1)),
        "sum_of_weights": float(weights.sum()),
    }


def _write(
    setup: Setup,
    jobs: Jobs,
    generated: Iterable[Generated],
    output: Path,
    overwrite: bool,
    **more: Any,
) -> dict[str, Any]:
    parts, kept = [], 0
    with creating(output, overwrite=overwrite) as file:
        for part in generated:
            append(file, part.events, part.quarks if setup.all_events else None)
            parts.append((part.collisions, part.cross_section, part.sum_of_weights))
            kept += len(part.events)
        description = _description(setup, jobs, parts) | {"kept": kept} | more
        file[SAMPLE_KEY] = json.dumps(description)
    return description


def _filtered(part: Generated, setup: Setup) -> Generated:
    """The events with the final state's lepton, if any, and with enough jets at any η."""
    events, needed = part.events, 0 if setup.all_events else len(setup.topology.slots)
    kept = events.count(events.jets["pt"] > Selection().pt_min) >= needed
    kept &= events.columns.get("n_leptons", 1) == 1
    quarks = part.quarks and Quarks(*(values[kept] for values in vars(part.quarks).values()))
    return replace(part, events=events.keep(kept), quarks=quarks)


def simulate_full(
    setup: Setup, output: Path, jobs: Jobs, *, overwrite: bool = False
) -> dict[str, Any]:
    """Write a labelled ntuple of Delphes jets, and return its description."""
    parts = jobs.map(lambda job: _filtered(full.generate(setup, job), setup), setup, _FULL_JOB)
    return _write(setup, jobs, parts, output, overwrite)


def shower(setup: Setup, jobs: Jobs) -> Iterator[Generated]:
    """Chunks of labelled parton jets."""
    return jobs.map(lambda job: fast.generate(setup, job), setup, _FAST_JOB)


def response_for(setup: Setup, detector: str, reference: str | Path | None, jobs: Jobs) -> Response:
    """The shipped response of a named detector, or one fitted to a labelled file."""
    if reference is None:
        if detector not in (shipped := sorted(path.stem for path in SHIPPED.glob("*.json"))):
            raise PairtonError(
                f"responses come only for {listing(shipped)}; fit one with {option('fit_to')}"
            )
        return Response.shipped(detector)
    with open_labelled(reference, InputOptions(), setup.topology) as file:
        events = list(islice(gathered(file.labelled_chunks(_FIT_EVENTS), _FIT_EVENTS), 1))
    if not events or "flavor" not in events[0].jets:
        raise PairtonError(
            f"{reference}: the fit needs jets with their flavour, as simulate writes them"
        )
    collisions = min(jobs.events, _FIT_COLLISIONS) if setup.lhe else _FIT_COLLISIONS
    partons = Events.concatenate(
        [part.events for part in shower(setup, replace(jobs, events=collisions))]
    )
    return fit_response(partons, events[0], setup.topology)


def simulate_fast(
    setup: Setup,
    response: Response,
    output: Path,
    jobs: Jobs,
    *,
    smeared: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write parton jets with their response or, if `smeared`, jets that it was applied to."""
    if not smeared:
        return _write(
            setup, jobs, shower(setup, jobs), output, overwrite, response=response.model_dump()
        )
    rng = np.random.default_rng(jobs.seed)
    parts = (
        _filtered(replace(part, events=response.apply(part.events, rng)), setup)
        for part in shower(setup, jobs)
    )
    return _write(setup, jobs, parts, output, overwrite)


def simulate_delphes_file(
    setup: Setup, output: Path, jobs: Jobs, *, overwrite: bool = False
) -> dict[str, Any]:
    """Write Delphes' own format, without truth and without the jets' constituents."""
    with (
        tempfile.TemporaryDirectory(prefix="pairton-") as scratch,
        writing(output, overwrite=overwrite) as temporary,
    ):

        def work(job: Job) -> tuple[Path, tuple[int, float, float]]:
            path, cross_section = full.run_delphes(setup, job, truth=False)
            with open_root(path) as file:
                weights = ak.to_numpy(ak.flatten(file[TREE]["Event.Weight"].array())).astype(float)
            return path.rename(Path(scratch, f"{job.seed}.root")), (
                len(weights),
                cross_section,
                weights.sum(),
            )

        paths, parts = zip(*jobs.map(work, setup, _FULL_JOB), strict=True)
        description = _description(setup, jobs, list(parts))
        description["kept"] = description["generated"]
        merger = Path(__file__).with_name("merge_worker.py")
        arguments = [str(temporary), SAMPLE_KEY, json.dumps(description), *map(str, paths)]
        setup.installation.run("python", "-P", merger, *arguments, folder=Path(scratch))
    return description
