"""``pairton-hep simulate``"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from pairton_hep.cli import common
from pairton_hep.common.errors import PairtonError


@click.command(cls=common.Command)
@click.option("-o", "--output", type=common.FILE, required=True, help="The ROOT file to write.")
@common.overwrite_option
@click.option(
    "-n",
    "--events",
    type=common.COUNT,
    help="Collisions to generate. Those with too few jets are not kept.  "
    "[default: 10000; with --lhe, all]",
)
@click.option(
    "--topology",
    default="ttbar",
    metavar="NAME|PATH",
    help="ttbar, ttbar-anymass, ttbar-ljets, tth or a TOML file.",
)
@click.option(
    "--detector",
    default="paper",
    metavar="NAME|CARD",
    help="paper, cms04, atlas, cms or a Delphes card.",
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
    "--smeared",
    is_flag=True,
    help="With --fast: apply the response, so that the file can be analysed.",
)
@click.option(
    "--lhe", type=common.PATH, metavar="FILE", help="Take the collisions from this .lhe or .lhe.gz."
)
@click.option(
    "--all-events", is_flag=True, help="Keep events with few jets too, and the true quarks."
)
@click.option("--fatjets", is_flag=True, help="Add large-radius jets. It implies --all-events.")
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
@common.options(["threads"])
def simulate(
    output: Path,
    overwrite: bool,
    events: int | None,
    topology: str,
    detector: str,
    extra: tuple[str, ...],
    background: bool,
    seed: int | None,
    fast: bool,
    smeared: bool,
    lhe: Path | None,
    all_events: bool,
    fatjets: bool,
    fit_to: str | None,
    delphes_format: bool,
    delphes: Path | None,
    threads: int | None,
) -> None:
    """Make a labelled sample with Pythia 8 and Delphes."""
    if fast and (delphes_format or fatjets):
        raise PairtonError("--fast does not run Delphes; leave out --delphes-format and --fatjets")
    if (fit_to or smeared) and not fast:
        raise PairtonError("--fit-to and --smeared are about the fast mode's response; add --fast")

    import secrets

    from pairton_hep.common.atomic_files import check_output
    from pairton_hep.options import Options
    from pairton_hep.simulation import run
    from pairton_hep.simulation.installation import Installation
    from pairton_hep.simulation.lhe import count_events
    from pairton_hep.simulation.setup import Setup
    from pairton_hep.topology import Topology

    check_output(output, overwrite=overwrite, inputs=(fit_to or "", lhe or ""))
    decay, process = Topology.load(topology), () if background else None
    setup = Setup.of(Installation.find(delphes), decay, detector, process, extra, lhe)
    setup = replace(setup, all_events=all_events or fatjets, large_jets=fatjets)
    if setup.lhe:
        available = count_events(setup.lhe)
        events = min(events or available, available)
    seed = secrets.randbelow(10**9) if seed is None else seed
    jobs = run.Jobs(events or 10_000, seed, Options.parse({"threads": threads}).threads)
    with common.progress_bar("Simulating", jobs.events) as update:
        counted = replace(jobs, advance=lambda n: update(advance=n))
        if delphes_format:
            made = run.simulate_delphes_file(setup, output, counted, overwrite=overwrite)
        elif fast:
            response = run.response_for(setup, detector, fit_to, jobs)
            made = run.simulate_fast(
                setup, response, output, counted, smeared=smeared, overwrite=overwrite
            )
        else:
            made = run.simulate_full(setup, output, counted, overwrite=overwrite)
    common.say(
        f"Wrote {output}: {made['kept']:,} events of {made['generated']:,} generated, "
        f"with seed {seed}."
    )
    common.say(
        f"  Cross-section {made['cross_section_pb']:.4g} pb, for a sum of weights of "
        f"{made['sum_of_weights']:.6g} before the jet filter."
    )
