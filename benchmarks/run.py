"""Time every interface in one run: python benchmarks/run.py

Rates are given as ratios to the baseline, which is our implementation of the paper's method, on
the same cores and with no files to read or write. Keep the machine otherwise idle.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import inputs
import interfaces
import torch

from pairton_hep import JetScale
from pairton_hep.common.parallel import available_cores

EXAMPLE = Path(__file__).parents[1] / "examples" / "ttbar.root"
NANO_TAGS = ("--btag", "Jet_btagDeepFlavB", "--btag-min", 0.5)


@dataclass
class Table:
    folder: Path
    baseline: float
    """Events a second."""

    def row(self, case: str, events: int, seconds: float, megabytes: float | None = None) -> None:
        rate, memory = events / seconds, f"{megabytes:.0f}" if megabytes else ""
        cells = case, f"{events:,}", f"{seconds:.2f}", f"{rate:,.0f}", f"{rate / self.baseline:.1f}"
        print("|", " | ".join([*cells, memory]), "|", flush=True)

    def command(self, case: str, events: int, path: Path, *options: object) -> None:
        self.row(case, events, *interfaces.command(path, "--device", "cpu", *options))


def each_interface(table: Table, events: int) -> None:
    path = inputs.make(table.folder, events)
    table.command("`pairton-annotate`", events, path)
    table.row("Python call", events, interfaces.python_call(path, device="cpu"))
    for executor in ("iterative", "futures", "dask"):
        seconds = interfaces.coffea(path, executor, device="cpu")
        table.row(f"Processor, {executor} executor", events, seconds)


def each_option(table: Table, events: int) -> None:
    folder = table.folder
    path, few = inputs.make(folder, events), events // 5
    table.command("`pairton-annotate`", events, path)
    table.command("NanoAOD layout", events, inputs.make(folder, events, "nanoaod"), *NANO_TAGS)
    for options in ("--partial", "--top-k 3", "--fit", "--model ttbar-anymass"):
        table.command(f"`{options}`", events, path, *options.split())
    for model in ("ttbar-ljets", "tth"):
        own = inputs.make(folder, events, "flat", model=model)
        table.command(f"`--model {model}`", events, own, "--model", model)
    table.command("12 to 20 jets", events // 2, inputs.make(folder, events // 2, busy=True))
    for options in ("--decoder iterative", "--decoder iterative --precision bfloat16"):
        table.command(f"`{options}`", few, inputs.make(folder, few), *options.split())
    boosted = inputs.with_large_jets(folder, events)
    table.command("Boosted events", events, boosted)
    table.command("The same with `--fatjets`", events, boosted, "--fatjets", "fatjet")


def in_an_analysis(table: Table, events: int) -> None:
    path = inputs.make(table.folder, events)
    scales = {f"scale_{step}": JetScale(1 + step / 250) for step in range(-5, 6) if step}
    cases = {
        "Processor": {},
        "With 3 regions and 20 weight variations": {
            "regions": interfaces.THREE_REGIONS,
            "weight": interfaces.twenty_weights,
        },
        "With 10 jet variations, of up to 2%": {"variations": scales},
        "The same with `min_prob=0.3`": {"variations": scales, "min_prob": 0.3},
    }
    for case, options in cases.items():
        table.row(case, events, interfaces.coffea(path, device="cpu", **options))


def start_up(folder: Path) -> None:
    example = Path(shutil.copy(EXAMPLE, folder))
    libraries = sys.executable, "-c", "import torch, uproot, awkward"
    imports = min(interfaces.process(*libraries)[0] for _ in range(2))
    small = min(interfaces.command(example, "--device", "cpu")[0] for _ in range(2))
    print(
        f"\nThe example takes {small:.2f} s, {small / imports:.2f} times the import of torch, "
        "uproot and awkward."
    )


def main(large: int, spanet: Path | None, folder: Path) -> None:
    events = 2_000 * available_cores()
    seconds = interfaces.python_call(inputs.make(folder, events), decoder="iterative", device="cpu")
    table = Table(folder, events / seconds)
    print(f"{available_cores()} cores, torch {torch.__version__}\n")
    print("| Case | Events | Seconds | Events a second | Times the baseline | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    table.row("Baseline", events, seconds)
    if spanet:
        script, path = (
            Path(__file__).with_name("spanet_rate.py"),
            inputs.make(folder, 5_000, "flat"),
        )
        table.row("SPANet", 2_048, 2_048 / float(subprocess.check_output([spanet, script, path])))
    each_interface(table, large)
    each_option(table, large // 10)
    in_an_analysis(table, large // 10)
    each_interface(table, 5_000)
    start_up(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=1_000_000, help="events in the largest file")
    parser.add_argument("--spanet", type=Path, help="the Python of an environment that has spanet")
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
