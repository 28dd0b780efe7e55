"""What the commands share: options, progress bars and the way they fail."""

from __future__ import annotations

import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from pairton_hep.errors import PairtonError, first_line

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}


class Command(click.Command):
    """Ends with one line and a non-zero status on bad input, and cleans up when terminated."""

    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, lambda number, frame: ctx.exit(128 + number))
        gc.set_threshold(200_000)  # importing torch sets off collections that find nothing
        try:
            return super().invoke(ctx)
        except PairtonError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            raise click.ClickException(
                f"{error.filename or 'cannot go on'}: {first_line(error)}"
            ) from error
        finally:
            gc.freeze()  # nor need the exit walk through all of it


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
threads_option = click.option(
    "--threads", type=COUNT, help="Cores to use.  [default: all that this job has]"
)
device_option = click.option(
    "--device", default="auto", metavar="auto|cpu|cuda", help="auto takes a GPU if there is one."
)
decoder_option = click.option(
    "--decoder",
    type=click.Choice(["joint", "iterative"]),
    default="joint",
    help="iterative is the paper's.",
)
model_option = click.option(
    "--model",
    default="ttbar",
    metavar="NAME|PATH",
    help="ttbar, ttbar-ljets, tth or a weight file.",
)
model_options = options(
    model_option,
    decoder_option,
    device_option,
    click.option(
        "--precision",
        type=click.Choice(["float32", "float16", "bfloat16"]),
        default="float32",
        help="Of the layers. The shorter ones need hardware that has them, and move a few results.",
    ),
    threads_option,
)
cut_options = options(
    click.option("--pt-min", type=float, help="Jet cut, in GeV.  [default: the model's, 25]"),
    click.option("--eta-max", type=float, help="Jet cut.  [default: the model's, 2.5]"),
)
input_options = options(
    click.option("--tree", metavar="NAME", help="The tree, if the file has several."),
    click.option("--jets", metavar="NAME", help="The jet collection, if the tree has several."),
    click.option(
        "--unit",
        type=click.Choice(["GeV", "MeV"], case_sensitive=False),
        default="GeV",
        metavar="GeV|MeV",
        help="Of the input.",
    ),
    cut_options,
    click.option("--btag", metavar="BRANCH", help="The b-tagger, or 'none' to go without."),
    click.option(
        "--btag-min", type=float, metavar="X", help="A jet is tagged if its score is at least this."
    ),
    click.option(
        "--btag-bit", type=int, metavar="N", help="The bit of a bit mask.  [default: 0 for Delphes]"
    ),
    click.option(
        "--leptons", metavar="NAME", multiple=True, help="A lepton collection; repeat for more."
    ),
    click.option("--met", metavar="NAME", help="The missing momentum."),
)


@contextmanager
def progress_bar(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield a function with the keywords of rich's ``Progress.update``. Logs get no bar."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda **changes: progress.update(task, **changes)
