"""``pairton-hep simulate``"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from pairton_hep.cli import common
from pairton_hep.errors import PairtonError


@click.command(cls=common.Command)
@click.option("-o", "--output", type=common.PATH, required=True, help="The ROOT file to write.")
@common.overwrite_option
@click.option(
    "-n",
    "--events",
    type=common.COUNT,
    default=10_000,
    help="Collisions to generate. Those with too few jets are not kept.",
)
@click.option(
    "--topology",
    default="ttbar",
    metavar="NAME|PATH",
    help="ttbar, ttbar-ljets, tth or a TOML file.",
)
@click.option(
    "--detector", default="paper", metavar="NAME|CARD", help="paper, atlas, cms or a Delphes card."
)
@click.option(
    "--pythia",
    "extra",
    metavar="SETTING",
    multiple=True,
    help="A further setting, such as '6:m0 = 175'.",
)
@click.option(
    "--background",
    is_flag=True,
    help="Generate only what --pythia turns on, not the topology's process.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    help="Files with one seed hold the same collisions.  [default: a new one]",
)
@click.option(
    "--fast", is_flag=True, help="Showers only, with a fitted detector response: for pre-training."
)
@click.option(
    "--fit-to",
    metavar="FILE",
    help="With --fast: fit the response to this labelled full simulation.",
)
@click.option(
    "--delphes-format", is_flag=True, help="Write every event as Delphes does, without truth."
)
@click.option(
    "--delphes",
    type=common.PATH,
    envvar="PAIRTON_DELPHES",
    metavar="DIR",
    help="The conda environment with Delphes.  [default: $PAIRTON_DELPHES, or the one on PATH]",
)
@common.threads_option
def simulate(
    output: Path,
    overwrite: bool,
    events: int,
    topology: str,
    detector: str,
    extra: tuple[str, ...],
    background: bool,
    seed: int | None,
    fast: bool,
    fit_to: str | None,
    delphes_format: bool,
    delphes: Path | None,
    threads: int | None,
) -> None:
    """Make a labelled sample with Pythia 8 and Delphes."""
    if fast and delphes_format:
        raise PairtonError("--fast does not run Delphes; leave out --delphes-format")
    if fit_to and not fast:
        raise PairtonError("--fit-to fits the fast mode's response; add --fast")

    import secrets

    from pairton_hep.io.atomic import check_output
    from pairton_hep.simulation import run
    from pairton_hep.simulation.setup import Installation, Setup
    from pairton_hep.topology import Topology

    check_output(output, overwrite=overwrite, inputs=(fit_to or "",))
    decay = Topology.load(topology)
    setup = Setup.of(Installation.find(delphes), decay, detector, () if background else None, extra)
    jobs = run.Jobs(events, secrets.randbelow(10**9) if seed is None else seed, threads)
    with common.progress_bar("Simulating", events) as update:
        counted = replace(jobs, advance=lambda n: update(advance=n))
        if delphes_format:
            kept = run.simulate_delphes_file(setup, output, counted)
        elif fast:
            kept = run.simulate_fast(
                setup, run.response_for(setup, detector, fit_to, jobs), output, counted
            )
        else:
            kept = run.simulate_full(setup, output, counted)
    click.echo(f"Wrote {output}: {kept:,} events of {events:,} generated, with seed {jobs.seed}.")
