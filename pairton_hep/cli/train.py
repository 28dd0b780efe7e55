"""``pairton-hep train``"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairton_hep.cli import common
from pairton_hep.errors import PairtonError

if TYPE_CHECKING:
    from pairton_hep.training.plan import Progress
    from pairton_hep.training.validation import Score

_LOW_RATE = 0.001


@click.command(cls=common.Command)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=common.PATH, default="model.safetensors", help="The weight file."
)
@common.overwrite_option
@click.option("--from", "start", metavar="NAME|PATH", help="Fine-tune this model.")
@click.option(
    "--topology",
    metavar="NAME|PATH",
    help="A shipped one or a TOML file.  [default: that of --from, or ttbar]",
)
@click.option("--preset", type=click.Choice(["default", "paper"]), help="The size of a new model.")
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
@common.device_option
@common.threads_option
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
    pt_min: float | None,
    eta_max: float | None,
    **options: Any,
) -> None:
    """Train a model on FILES that have truth.

    After a kill, the same command goes on from its last checkpoint.
    """
    if start and preset:
        raise PairtonError("--from takes the size of its model; leave out --preset")

    import torch

    from pairton_hep.io.atomic import check_output
    from pairton_hep.io.weights import load_model
    from pairton_hep.layout import Columns
    from pairton_hep.model.config import PRESETS
    from pairton_hep.parallel import available_cores
    from pairton_hep.selection import Selection
    from pairton_hep.topology import Topology
    from pairton_hep.training import loop
    from pairton_hep.training.plan import Plan
    from pairton_hep.training.samples import Source
    from pairton_hep.training.start import copy_of, fresh_network

    check_output(output, overwrite=overwrite, inputs=files + validation)
    torch.set_num_threads(threads or available_cores())
    selection = load_model(start).selection if start else Selection()
    columns = Columns.parse({name: options.pop(name) for name in Columns.model_fields})
    plan = Plan(selection=selection.updated(pt_min=pt_min, eta_max=eta_max), columns=columns)
    plan = plan.updated(
        rate=_LOW_RATE if (start and not topology) or preset == "paper" else None
    ).updated(**options)
    if start:
        network = copy_of(start, Topology.load(topology) if topology else None)
    else:
        network = fresh_network(
            PRESETS[preset or "default"], Topology.load(topology or "ttbar"), plan.seed
        )
    leader = os.environ.get("RANK", "0") == "0"
    if leader and loop.checkpoint_path(output).exists():
        click.echo(f"Resuming from {loop.checkpoint_path(output)}.")

    with common.progress_bar("Reading") as update:

        def report(progress: Progress, score: Score | None) -> None:
            update(description="Training", total=1, completed=progress.fraction(plan))
            if score:
                print(  # not click.echo, which would write through the bar
                    f"step {progress.step:>7,}  {progress.seconds:>5.0f} s  epoch "
                    f"{progress.epochs:>5.1f}  "
                    f"validation loss {score.loss:.4f}  event efficiency {score.efficiency:.1%}",
                    flush=True,
                )

        done = loop.train(
            network,
            [Source(f) for f in files],
            output,
            plan,
            validation=validation,
            device=device,
            report=report,
        )
    if leader:
        click.echo(
            f"Wrote {output}, with the weights of step {done.best_step:,}, which had the lowest "
            f"validation loss."
        )
        click.echo(f"Use it with --model {output}.")
