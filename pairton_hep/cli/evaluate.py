"""``pairton-hep evaluate``"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from pairton_hep.cli import common


@click.command(cls=common.Command)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--min-btags",
    type=click.IntRange(min=0),
    help="Of selected events.  [default: the topology's, 2 for ttbar]",
)
@click.option(
    "--plot",
    type=common.PATH,
    help="Draw reliability, purity, efficiency and mass spectra to this file.",
)
@click.option("--json", "json_path", type=common.PATH, help="Write every figure to this file.")
@common.overwrite_option
@common.model_options
@common.input_options
def evaluate(
    files: tuple[str, ...],
    min_btags: int | None,
    plot: Path | None,
    json_path: Path | None,
    overwrite: bool,
    tree: str | None,
    **options: Any,
) -> None:
    """Measure efficiencies on FILES that have truth, beside a chi-squared baseline."""
    from pairton_hep.analysis import metrics, outcomes
    from pairton_hep.io.atomic import check_output, replacing
    from pairton_hep.reconstruct import Pairton

    for path in filter(None, (plot, json_path)):
        check_output(path, overwrite=overwrite, inputs=files)
    pairton = Pairton.load(**options)
    with common.progress_bar("Evaluating") as update:
        results = outcomes.evaluate(
            pairton, files, tree=tree, min_btags=min_btags, advance=lambda n: update(advance=n)
        )
    figures = metrics.summary(results)
    _print(figures, pairton.decoder)
    if json_path:
        with replacing(json_path) as temporary:
            temporary.write_text(json.dumps(figures, indent=1))
        click.echo(f"Wrote {json_path}.")
    if plot:
        from pairton_hep.analysis.diagnostics import plot_diagnostics

        plot_diagnostics(results, plot)
        click.echo(f"Wrote {plot}.")


def _percent(rate: dict[str, Any]) -> str:
    if not rate["total"]:
        return "-"
    return f"{100 * rate['value']:.1f} ± {50 * (rate['high'] - rate['low']):.1f}"


def _print(figures: dict[str, Any], decoder: str) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from pairton_hep.analysis.metrics import largest_gap

    methods, ours = figures["methods"], figures["methods"][decoder]
    bins = ours["efficiency"]["Event"]
    table = Table(
        "Efficiency, %", "Method", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for name in bins:
        table.add_column("All" if name == "all" else f"{name} jets", justify="right")
    for kind in ours["efficiency"]:
        for method, results in methods.items():
            table.add_row(kind, method, *map(_percent, results["efficiency"][kind].values()))
    click.echo(
        f"{figures['selected']:,} selected events, {figures['matched']:,} of them fully matched. "
        f"Intervals are 68%."
    )
    Console().print(table)
    gaps = (f"{kind} {largest_gap(deciles):.3f}" for kind, deciles in ours["reliability"].items())
    click.echo(f"Largest gap between probability and observed rate in a decile: {', '.join(gaps)}.")
    half, baseline = (results["half_kept"] for results in methods.values())
    click.echo(
        f"Reco_prob ≥ {half['cut']:.2f} keeps half of the right events, with a purity of "
        f"{half['purity']:.1%} (chi2: {baseline['purity']:.1%})."
    )
