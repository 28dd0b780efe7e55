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
    type=common.FILE,
    help="Draw reliability, purity, efficiency and mass spectra to this file.",
)
@click.option("--json", "json_path", type=common.FILE, help="Write every figure to this file.")
@common.overwrite_option
@common.options(["model", "decoder", "device", "precision", "threads", "partial", "tagged_b"])
@common.input_options
def evaluate(
    files: tuple[str, ...],
    min_btags: int | None,
    plot: Path | None,
    json_path: Path | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Measure efficiencies on FILES that have truth, beside a chi-squared baseline."""
    from pairton_hep.common.atomic_files import check_output, writing
    from pairton_hep.evaluation import metrics, outcomes
    from pairton_hep.reconstruct import Pairton

    for path in filter(None, (plot, json_path)):
        check_output(path, overwrite=overwrite, inputs=files)
    if plot:
        from pairton_hep.analysis.figures import check_format

        check_format(plot)
    pairton = Pairton.load(**options)
    with common.progress_bar("Evaluating") as update:
        results = outcomes.evaluate(
            pairton, files, min_btags=min_btags, advance=lambda n: update(advance=n)
        )
    figures = metrics.summary(results)
    _print(figures, pairton.model.network.decoder)
    if json_path:
        with writing(json_path, overwrite=overwrite) as temporary:
            temporary.write_text(json.dumps(figures, indent=1))
        common.say(f"Wrote {json_path}.")
    if plot:
        from pairton_hep.analysis.figures import save
        from pairton_hep.evaluation.diagnostics import plot_diagnostics

        save(plot_diagnostics(results), plot, overwrite=overwrite)
        common.say(f"Wrote {plot}.")


def _percent(rate: dict[str, Any]) -> str:
    if not rate["total"]:
        return "-"
    value = 100 * rate["value"]
    up, down = 100 * rate["high"] - value, value - 100 * rate["low"]
    if abs(up - down) < 0.1 * (up + down):
        return f"{value:.1f} ± {(up + down) / 2:.1f}"
    return f"{value:.1f} +{up:.1f} −{down:.1f}"


def _print(figures: dict[str, Any], decoder: str) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from pairton_hep.evaluation.metrics import largest_gap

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
    common.say(
        f"{figures['selected']:,} selected events, {figures['matched']:,} of them fully matched. "
        f"Intervals are 68%."
    )
    with (console := Console(width=200)).capture() as capture:
        console.print(table)
    common.say("\n".join(line.rstrip() for line in capture.get().splitlines()))
    common.say(f"Of all selected events, {_percent(ours['right_of_selected'])}% come out right.")
    for kind, rates in ours["efficiency_by_pt"].items():
        found = ", ".join(
            f"{name}: {100 * r['value']:.0f}%" for name, r in rates.items() if r["total"]
        )
        common.say(f"{kind} found, of all generated, by true pT in GeV: {found}.")
    gaps = (f"{kind} {largest_gap(deciles):.3f}" for kind, deciles in ours["reliability"].items())
    common.say(f"Largest gap between probability and observed rate in a decile: {'; '.join(gaps)}.")
    half, baseline = (results["half_kept"] for results in methods.values())
    if half and baseline:
        common.say(
            f"Reco_prob ≥ {half['cut']:.2f} keeps half of the right events, with a purity of "
            f"{half['purity']:.1%} (chi2: {baseline['purity']:.1%})."
        )
