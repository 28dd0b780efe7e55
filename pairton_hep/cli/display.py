"""``pairton-hep display``"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from pairton_hep.cli import common
from pairton_hep.options import InputOptions


@click.command(cls=common.Command)
@click.argument("file")
@click.option("--entry", type=click.IntRange(min=0), default=0, help="The event, counted from 0.")
@click.option(
    "-o",
    "--output",
    type=common.FILE,
    help="A .png, .pdf or .svg file.  [default: event_ENTRY.png]",
)
@common.overwrite_option
@common.options(["model", "decoder", "partial", "top_k", "tagged_b", *InputOptions.model_fields])
def display(file: str, entry: int, output: Path | None, overwrite: bool, **options: Any) -> None:
    """Draw one event of FILE in eta and phi, with its candidates, runners-up and any truth."""
    from pairton_hep.analysis import figures
    from pairton_hep.analysis.display import draw_event
    from pairton_hep.common.atomic_files import check_output
    from pairton_hep.inputs.ntuple import Ntuple
    from pairton_hep.reconstruct import Pairton

    output = output or Path(f"event_{entry}.png")
    figures.check_format(output)
    check_output(output, overwrite=overwrite, inputs=(file,))
    pairton = Pairton.load(device="cpu", **options)
    with Ntuple(file, pairton.options, pairton.topology) as ntuple:
        ntuple.check_has_detector_jets()
        event = ntuple.one_event(entry)
    figures.save(draw_event(pairton, event), output, overwrite=overwrite)
    common.say(f"Wrote {output}.")
