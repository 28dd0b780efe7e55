"""``pairton-hep export``"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from pairton_hep.cli import common
from pairton_hep.common.errors import PairtonError


@click.command(cls=common.Command)
@click.option("-o", "--output", type=common.FILE, default="pairton.onnx", help="The ONNX file.")
@common.overwrite_option
@common.options(["model", "decoder", "pt_min", "eta_max", "tagger"])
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

    from pairton_hep.common.atomic_files import check_output
    from pairton_hep.export.graph import export_onnx
    from pairton_hep.reconstruct import Pairton

    check_output(output, overwrite=overwrite, inputs=(options["model"],))
    pairton = Pairton.load(device="cpu", **options)
    with common.progress_bar("Exporting") as update:
        checked = export_onnx(
            pairton,
            output,
            max_jets,
            overwrite=overwrite,
            progress=lambda done, total: update(completed=done, total=total),
        )
    common.say(f"Wrote {output}. ONNX Runtime agrees with torch on {checked:,} random events.")
