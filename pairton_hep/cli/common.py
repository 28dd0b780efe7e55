"""What the commands share: options, progress bars and the way they fail."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from pairton_hep.common.errors import PairtonError, first_line
from pairton_hep.options import InputOptions, Options

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(min=1)
CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}


class _File(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if str(value).endswith(os.sep):
            raise click.ClickException(f"{value} is a folder; give the name of a file")
        return super().convert(value, param, ctx)


PATH = click.Path(path_type=Path)
FILE = _File(path_type=Path)


class Command(click.Command):
    """Ends with one line and a non-zero status on bad input, and cleans up when terminated."""

    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        gc.set_threshold(200_000)  # importing torch sets off collections that find nothing
        try:
            return super().invoke(ctx)
        except PairtonError as error:
            raise click.ClickException(error.for_command_line()) from error
        except OSError as error:
            raise click.ClickException(
                f"{error.filename or 'cannot go on'}: {first_line(error)}"
            ) from error
        finally:
            gc.freeze()  # nor need the exit walk through all of it


def say(text: str) -> None:
    """Print a line. If nobody reads on, as after ``| head``, the work goes on in silence."""
    try:
        print(text, flush=True)  # click.echo would write through a progress bar
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _flag(name: str, field: FieldInfo) -> Callable[[F], F]:
    """The command-line form of one of `Options`. Left out, it is None, so the default applies."""
    flag, kind = name.replace("_", "-"), field.annotation
    extra: Any = field.json_schema_extra
    settings: dict[str, Any] = {"help": field.description, "metavar": extra["metavar"]}
    if kind is bool:
        switch = f"--{flag}/--no-{flag}" if field.default else f"--{flag}"
        return click.option(switch, is_flag=True, default=field.default, **settings)
    if get_origin(kind) is tuple:
        return click.option(f"--{flag}", multiple=True, **settings)
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        settings["metavar"] = "|".join(get_args(kind))
        kind = click.Choice(get_args(kind), case_sensitive=False)  # type: ignore[assignment]
    return click.option(f"--{flag}", type=kind, default=field.default, **settings)


def options(names: Iterable[str]) -> Callable[[F], F]:
    """Give a command these fields of `Options` as flags."""
    flags: list[Any] = [_flag(name, Options.model_fields[name]) for name in names]

    def apply(function: F) -> F:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return apply


input_options = options(InputOptions.model_fields)
model_options = options(n for n in Options.model_fields if n not in InputOptions.model_fields)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing output.")


@contextmanager
def progress_bar(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield a function with the keywords of rich's ``Progress.update``. Logs get no bar."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda **changes: None
        return
    with Progress(console=console, transient=True) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda **changes: progress.update(task, **changes)
