"""``pairton-hep plot``"""

from __future__ import annotations

from pathlib import Path

import click

from pairton_hep.cli import common
from pairton_hep.common.errors import PairtonError


@click.command(cls=common.Command)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=common.FILE, default="masses.png", help="A .png, .pdf or .svg file."
)
@common.overwrite_option
@click.option(
    "--min-prob",
    type=click.FloatRange(0, 1),
    multiple=True,
    help="Keep events with at least this Reco_prob; repeat to compare cuts.",
)
@click.option("--label", "labels", multiple=True, help="A legend entry; one for each file.")
@click.option("--density", is_flag=True, help="Scale each histogram to a sum of one.")
@click.option("--truth", is_flag=True, help="Stack right, wrong and unmatched candidates.")
@click.option("--tree", metavar="NAME", help="The input tree, if several were annotated.")
@click.option(
    "--friend", metavar="FILE", help="The candidates of one input, if they are elsewhere."
)
def plot(
    files: tuple[str, ...],
    output: Path,
    overwrite: bool,
    min_prob: tuple[float, ...],
    labels: tuple[str, ...],
    density: bool,
    truth: bool,
    tree: str | None,
    friend: str | None,
) -> None:
    """Plot the candidates' masses in annotated FILES, overlaid, with their event weights."""
    from pairton_hep.analysis.figures import check_format, save
    from pairton_hep.analysis.plots import mass_histograms, plot_masses
    from pairton_hep.common.atomic_files import check_output

    if labels and len(set(labels)) != len(files):
        raise PairtonError(f"give a different --label for each of the {len(files)} files")
    check_format(output)
    check_output(output, overwrite=overwrite, inputs=files)
    names = [Path(file).name.removesuffix(".root").removesuffix(".pairton") for file in files]
    samples = {
        label + (f", probability ≥ {cut:g}" if cut else ""): mass_histograms(
            file, cut, tree=tree, friend=friend
        )
        for file, label in zip(
            files, labels or (names if len(set(names)) == len(files) else files), strict=True
        )
        for cut in min_prob or (0.0,)
    }
    save(plot_masses(samples, density=density, truth=truth), output, overwrite=overwrite)
    common.say(f"Wrote {output}.")
