"""``pairton-annotate``"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairton_hep.cli import common
from pairton_hep.errors import PairtonError

if TYPE_CHECKING:
    from pairton_hep.annotate import Summary

_NOTES = {
    "BAD_JET": "had a jet left out for a value that is not finite or not physical",
    "TOO_MANY_JETS": "had their softest jets left out, having more than the model takes",
    "BAD_EVENT": "were left out for a value that is not finite or not physical",
}


@click.command(cls=common.Command, context_settings=common.CONTEXT)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=common.PATH, help="A file, or a folder for the outputs of several files."
)
@click.option("--in-place", is_flag=True, help="Add the tree to each input itself.")
@common.overwrite_option
@common.model_options
@common.input_options
@click.version_option(package_name="pairton-hep")
def annotate(
    files: tuple[str, ...],
    output: Path | None,
    in_place: bool,
    overwrite: bool,
    tree: str | None,
    **options: Any,
) -> None:
    """Find the top quarks and W bosons in FILES, and store them as a friend tree.

    events.root gives events.pairton.root, and is itself not touched.
    """
    if in_place and output:
        raise PairtonError("give --in-place or -o, not both")

    from pairton_hep.annotate import annotate_file
    from pairton_hep.engine import choose_device
    from pairton_hep.reconstruct import Pairton

    outputs = dict.fromkeys(files) if in_place else _outputs(files, output)
    choose_device(options["device"])
    pairton, failed, last = Pairton.load(**options), 0, None
    for source, target in outputs.items():
        try:
            with common.progress_bar(source) as update:
                summary = annotate_file(
                    pairton,
                    source,
                    target,
                    tree=tree,
                    overwrite=overwrite,
                    progress=lambda done, total: update(completed=done, total=total),
                )
        except PairtonError as error:
            click.echo(f"Error: {error}", err=True)
            failed += 1
        else:
            _report(summary, target or source)
            last = summary.tree, source, target
    if last:
        _advise(*last)
    if failed:
        if len(outputs) > 1:
            click.echo(f"{failed} of {len(outputs)} files failed.", err=True)
        raise SystemExit(1)


def _outputs(files: tuple[str, ...], output: Path | None) -> dict[str, Path]:
    from pairton_hep.io.friend import friend_path

    outputs = {source: friend_path(source) for source in files}
    # '*.root' also matches the friends of an earlier run, which are no inputs.
    friends = {path.resolve() for path in outputs.values()}
    outputs = {
        source: path for source, path in outputs.items() if Path(source).resolve() not in friends
    }
    if output and output.is_dir():
        outputs = {source: output / path.name for source, path in outputs.items()}
    elif output and len(outputs) > 1:
        raise PairtonError(f"for several files -o must be a folder; create {output} first")
    elif output:
        outputs = dict.fromkeys(outputs, output)
    owners: dict[Path, str] = {}
    for source, path in outputs.items():
        if (other := owners.setdefault(path.resolve(), source)) != source:
            raise PairtonError(f"{other} and {source} would both write {path}; annotate them apart")
    return outputs


def _report(summary: Summary, target: str | Path) -> None:
    click.echo(
        f"Wrote the tree Pairton to {target}: {summary.entries:,} events, {summary.found:,} with "
        f"candidates."
    )
    for flag, count in summary.flagged.items():
        if count and flag.name in _NOTES:
            click.echo(f"  {count:,} {_NOTES[flag.name]} (Reco_status & {flag.value}).")


def _advise(tree: str, source: str, target: Path | None) -> None:
    import shlex

    friend = f", {json.dumps(str(target))}" if target else ""
    click.echo(f"  Plot:    pairton-hep plot {shlex.quote(str(target or source))}")
    click.echo(f"  Python:  pairton_hep.read_candidates({json.dumps(str(target or source))})")
    click.echo(f'  ROOT:    {tree.rpartition("/")[2]}->AddFriend("Pairton"{friend})')
