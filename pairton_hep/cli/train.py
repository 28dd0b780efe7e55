"""``pairton-hep train``"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairton_hep.cli import common
from pairton_hep.common.errors import PairtonError
from pairton_hep.options import Decoder, InputOptions, Options

if TYPE_CHECKING:
    from pairton_hep.model.network import Network
    from pairton_hep.training.plan import Progress
    from pairton_hep.training.validation import Score

_LOW_RATE = 0.001


@click.command(cls=common.Command)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=common.FILE, default="model.safetensors", help="The weight file."
)
@common.overwrite_option
@click.option("--from", "start", metavar="NAME|PATH", help="Fine-tune this model.")
@click.option(
    "--topology",
    metavar="NAME|PATH",
    help="A shipped one or a TOML file.  [default: that of --from, or ttbar]",
)
@click.option(
    "--preset",
    type=click.Choice(["default", "wide", "paper"]),
    help="default and wide are the joint method; paper is the paper's network and loss.",
)
@click.option(
    "--validation",
    metavar="FILE",
    multiple=True,
    help="Events to choose the best weights on.  [default: a tenth of FILES]",
)
@click.option("--minutes", type=float, help="The time budget.  [default: 10, without --steps]")
@click.option(
    "--epochs", type=float, help="Stop after so many passes.  [default: 30, without --steps]"
)
@click.option(
    "--steps", type=int, help="Stop after so many steps. Alone, it makes a run reproducible."
)
@click.option("--seed", type=int, default=0, help="Of the first weights and of all draws.")
@click.option(
    "--rate",
    type=float,
    help="The peak learning rate.  [default: 0.01; 0.001 to fine-tune, or with the paper preset]",
)
@click.option("--batch-size", type=int, default=256, help="Events in a step, on each process.")
@click.option(
    "--optimizer",
    type=click.Choice(["muon", "adamw"]),
    default="muon",
    help="adamw is the paper's.",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"]),
    default="float32",
    help="bfloat16 is faster where the processor has it, and far slower elsewhere.",
)
@click.option(
    "--vary", is_flag=True, help="Also train for other tag rates, energy scales and jet cuts."
)
@click.option(
    "--teacher",
    metavar="NAME|PATH",
    help="A joint model whose probabilities replace the true labels. Not in the paper.",
)
@click.option(
    "--truth-share",
    type=float,
    help="With --teacher: the weight that the true labels keep, from 0 to 1.  [default: 0]",
)
@click.option(
    "--dropout", type=float, help="With --preset paper. The paper has 0.25.  [default: 0]"
)
@click.option(
    "--compile", is_flag=True, help="With --preset paper: faster steps. It needs a C++ compiler."
)
@common.options(["device", "threads"])
@common.input_options
def train(
    files: tuple[str, ...],
    output: Path,
    overwrite: bool,
    start: str | None,
    topology: str | None,
    preset: str | None,
    validation: tuple[str, ...],
    device: str,
    threads: int | None,
    dropout: float | None,
    **options: Any,
) -> None:
    """Train a model on FILES that have truth.

    After a kill, the same command goes on from its last checkpoint.
    """
    import torch

    from pairton_hep.common.atomic_files import check_output
    from pairton_hep.common.parallel import available_cores
    from pairton_hep.inputs.selection import Selection
    from pairton_hep.model.weights import load_model
    from pairton_hep.training import loop
    from pairton_hep.training.plan import Plan
    from pairton_hep.training.samples import Source

    check_output(output, overwrite=overwrite, inputs=files + validation)
    torch.set_num_threads(Options.parse({"threads": threads}).threads or available_cores())
    inputs = InputOptions.parse({name: options.pop(name) for name in InputOptions.model_fields})
    network = _first_network(start, topology, preset, dropout, options["seed"])
    selection = load_model(start).selection if start else Selection()
    gentle = (start and not topology) or network.decoder == "iterative"
    plan = Plan(selection=selection.with_options(inputs), inputs=inputs)
    plan = plan.updated(rate=_LOW_RATE if gentle else None).updated(**options)
    leader = os.environ.get("RANK", "0") == "0"
    resuming = [loop.checkpoint_path(output)] * loop.checkpoint_path(output).exists()

    with common.progress_bar("Reading") as update:

        def report(progress: Progress, score: Score | None) -> None:
            if resuming:
                common.say(f"Resuming from {resuming.pop()}.")
            update(description="Training", total=1, completed=progress.fraction(plan))
            if score:
                common.say(
                    f"step {progress.step:>7,}  {progress.seconds:>5.0f} s  epoch "
                    f"{progress.epochs:>5.1f}  "
                    f"validation loss {score.loss:.4f}  event efficiency {score.efficiency:.1%}"
                )

        done = loop.train(
            network,
            [Source(f) for f in files],
            output,
            plan,
            validation=validation,
            device=device,
            overwrite=overwrite,
            report=report,
        )
    if leader:
        common.say(
            f"Wrote {output}, with the weights of step {done.best_step:,}, which had the lowest "
            f"validation loss."
        )
        common.say(f"Use it with --model {output}.")


def _first_network(
    start: str | None, decay: str | None, preset: str | None, dropout: float | None, seed: int
) -> Network:
    from pairton_hep.model.config import PRESETS, PaperConfig
    from pairton_hep.topology import Topology
    from pairton_hep.training.start import copy_of, fresh_network

    decoders: dict[str | None, Decoder] = {"paper": "iterative"}
    config = PRESETS[preset or "default"]
    if start and preset in ("default", "wide"):
        raise PairtonError("--from takes the size of its model; leave out --preset")
    if dropout is not None and (start or not isinstance(config, PaperConfig)):
        raise PairtonError("--dropout is for a new model with --preset paper")
    if start:
        return copy_of(start, Topology.load(decay) if decay else None, decoders.get(preset))
    return fresh_network(config.updated(dropout=dropout), Topology.load(decay or "ttbar"), seed)
