"""``pairton-hep calibrate``"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from pairton_hep.cli import common
from pairton_hep.options import InputOptions


@click.command(cls=common.Command)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--score",
    "scores",
    metavar="BRANCH",
    multiple=True,
    required=True,
    help="A per-jet column; repeat for more.",
)
@click.option(
    "-o", "--output", type=common.FILE, default="tagger.json", help="The file for --tagger."
)
@click.option("--plot", type=common.FILE, help="The picture.  [default: the output, as .png]")
@common.overwrite_option
@click.option("--topology", default="ttbar", metavar="NAME|PATH", help="What FILES simulate.")
@common.options(
    name for name in InputOptions.model_fields if not name.startswith(("tagger", "fatjet"))
)
def calibrate(
    files: tuple[str, ...],
    scores: tuple[str, ...],
    output: Path,
    plot: Path | None,
    overwrite: bool,
    topology: str,
    **options: Any,
) -> None:
    """Learn from simulated FILES what per-jet scores say about a jet's origin.

    Give the result to --tagger, for simulation and data alike.
    """
    import torch

    from pairton_hep.analysis import figures
    from pairton_hep.common.atomic_files import check_output, writing
    from pairton_hep.evaluation.diagnostics import plot_ratios
    from pairton_hep.topology import Topology
    from pairton_hep.training import tagger_calibration

    plot = plot or output.with_suffix(".png")
    figures.check_format(plot)
    for path in (output, plot):
        check_output(path, overwrite=overwrite, inputs=files)
    torch.set_num_threads(1)
    inputs, decay = InputOptions.parse(options), Topology.load(topology)
    result = tagger_calibration.calibrate(files, tuple(dict.fromkeys(scores)), inputs, decay)
    with writing(output, overwrite=overwrite) as temporary:
        temporary.write_text(result.tagger.model_dump_json())
    figures.save(plot_ratios(result.origins, result.ratios), plot, overwrite=overwrite)

    jets = ", ".join(f"{n:,} {origin}s" for origin, n in result.tagger.made_from["jets"].items())
    tag = "" if result.tagger.btag == "none" else f", and the yes/no tag {result.tagger.btag}"
    common.say(f"Calibrated {', '.join(result.tagger.scores)}{tag}, on {jets}.")
    for origin, area in result.separations().items():
        common.say(
            f"  Separation of {origin}s from W quarks: {area:.3f} (area under ROC; 0.5 is none)"
        )
    common.say(f"Wrote {output} and {plot}. Use it with --tagger {output}.")
