"""``pairton-hep export``"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from pairton_hep.cli import common
from pairton_hep.errors import PairtonError


@click.command(cls=common.Command)
@click.option("-o", "--output", type=common.PATH, default="pairton.onnx", help="The ONNX file.")
@common.overwrite_option
@common.model_option
@common.decoder_option
@common.cut_options
@click.option(
    "--max-jets",
    type=common.COUNT,
    help="Use only so many of the hardest jets.  [default: the model's]",
)
def export(output: Path, overwrite: bool, max_jets: int | None, **options: Any) -> None:
    """Write a model as ONNX, from jets to indices and probabilities, and check it against torch."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise PairtonError(
            "the export needs more packages; run: pip install onnx onnxruntime onnxscript"
        )

    from pairton_hep.export.graph import export_onnx
    from pairton_hep.io.atomic import check_output
    from pairton_hep.reconstruct import Pairton

    check_output(output, overwrite=overwrite, inputs=(options["model"],))
    pairton = Pairton.load(device="cpu", **options)
    with common.progress_bar("Exporting") as update:
        checked = export_onnx(
            pairton, output, max_jets, lambda done, total: update(completed=done, total=total)
        )
    click.echo(f"Wrote {output}. ONNX Runtime agrees with torch on {checked:,} random events.")
