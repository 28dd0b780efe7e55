"""``pairton-annotate``"""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairton_hep.cli import common
from pairton_hep.cli.common import say
from pairton_hep.common.errors import PairtonError

if TYPE_CHECKING:
    from pairton_hep.outputs.annotate import Summary

_REASONS = {
    "TOO_FEW_JETS": "got none for having too few selected jets",
    "NOT_ONE_LEPTON": "got none for not having exactly one selected lepton",
    "TOO_FEW_BTAGS": "got none for having too few b-tags",
    "BAD_EVENT": "got none for a value that is not finite or not physical",
    "BAD_JET": "had a jet left out for a value that is not finite or not physical",
    "TOO_MANY_JETS": "had their softest jets left out, having more than the model takes",
}
_METHODS = {"joint": "the joint method", "iterative": "the paper's iterative method"}


@click.command(cls=common.Command, context_settings=common.CONTEXT)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="PATH", help="A file, or a folder for the outputs of several files."
)
@click.option("--in-place", is_flag=True, help="Add the tree to each input itself.")
@common.overwrite_option
@common.model_options
@common.input_options
@click.version_option(package_name="pairton-hep")
def annotate(
    files: tuple[str, ...], output: str | None, in_place: bool, overwrite: bool, **options: Any
) -> None:
    """Find the top quarks and W bosons in FILES, and store them as a friend tree.

    events.root gives events.pairton.root, and is itself not touched.
    """
    if in_place and output:
        raise PairtonError("give --in-place or -o, not both")

    from pairton_hep.model.devices import choose_device
    from pairton_hep.outputs.annotate import annotate_file
    from pairton_hep.reconstruct import Pairton

    pairton, device = Pairton.load(**options), choose_device(options["device"])
    inputs = _without_friends(files)
    outputs = dict.fromkeys(inputs) if in_place else _outputs(inputs, output)
    failed, last = 0, None
    for source, target in outputs.items():
        try:
            with common.progress_bar(source) as update:
                summary = annotate_file(
                    pairton,
                    source,
                    target,
                    overwrite=overwrite,
                    progress=lambda done, total: update(completed=done, total=total),
                )
        except PairtonError as error:
            click.echo(f"Error: {error.for_command_line()}", err=True)
            failed += 1
        else:
            _report(summary, target or source, str(device))
            last = summary, source, target
    if last:
        _advise(*last)
    if failed:
        if len(outputs) > 1:
            click.echo(f"{failed} of {len(outputs)} files failed.", err=True)
        raise SystemExit(1)


def _without_friends(files: tuple[str, ...]) -> list[str]:
    """``*.root`` also matches the friends of an earlier run, which are no inputs."""
    from pairton_hep.outputs.friend import friend_path

    friends = {friend_path(source).resolve() for source in files}
    return [source for source in dict.fromkeys(files) if Path(source).resolve() not in friends]


def _outputs(files: list[str], output: str | None) -> dict[str, Path]:
    from pairton_hep.outputs.friend import friend_path

    outputs = {source: friend_path(source) for source in files}
    if output and output.endswith(os.sep):
        Path(output).mkdir(parents=True, exist_ok=True)
    if output and Path(output).is_dir():
        outputs = {source: Path(output, path.name) for source, path in outputs.items()}
    elif output and len(outputs) > 1:
        raise PairtonError(f"for several files -o must be a folder, such as {output}{os.sep}")
    elif output:
        outputs = dict.fromkeys(outputs, Path(output))
    owners: dict[Path, str] = {}
    for source, path in outputs.items():
        if (other := owners.setdefault(path.resolve(), source)) != source:
            raise PairtonError(f"{other} and {source} would both write {path}; annotate them apart")
    return outputs


def _report(summary: Summary, target: str | Path, device: str) -> None:
    result, options = summary.result, summary.result.info["options"]
    say(
        f"Wrote the tree {result.name} to {target}: {result.entries:,} events, "
        f"{summary.found:,} with candidates."
    )
    for flag, count in summary.flagged.items():
        if count:
            say(f"  {count:,} {_REASONS[str(flag.name)]} (Reco_status & {flag.value}).")
    share = summary.tagged / max(summary.jets, 1)
    say(
        f"  Read:    tree {result.input_tree} ({summary.family}), "
        f"jets {options['jets']}, in {options['unit']}"
    )
    say(f"  b-tags:  {summary.tagger}; {share:.1%} of {summary.jets:,} selected jets are tagged")
    say(f"  Cuts:    {'; '.join(summary.cuts)}")
    say(
        f"  Model:   {result.info['model']['name']}, by {_METHODS[options['decoder']]}, on {device}"
    )


def _advise(summary: Summary, source: str, target: Path | None) -> None:
    result, path = summary.result, str(target or source)
    tree = result.input_tree if result.suffix else None
    friend = f", {json.dumps(path)}" if target else ""
    say(f"  Plot:    pairton-hep plot {shlex.join([path, *(['--tree', tree] if tree else [])])}")
    keyword = f", tree={json.dumps(tree)}" if tree else ""
    say(f"  Python:  pairton_hep.read_candidates({json.dumps(path)}{keyword})")
    say(f'  ROOT:    {result.input_tree.rpartition("/")[2]}->AddFriend("{result.name}"{friend})')
