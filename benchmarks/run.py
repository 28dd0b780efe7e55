"""Time every interface in one run: python benchmarks/run.py

Rates are given as ratios to the baseline, the `paper` preset with its iterative decoder in eager
torch, on the same cores and with no files to read or write. Keep the machine otherwise idle.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
import interfaces
import torch
import uproot

from pairton_hep.common.parallel import available_cores
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.config import PRESETS
from pairton_hep.model.weights import load_model, save_model
from pairton_hep.simulation.setup import Installation
from pairton_hep.topology import Topology
from pairton_hep.training.start import fresh_network

EXAMPLE = Path(__file__).parents[1] / "examples" / "ttbar.root"
NANO_TAGS = ("--btag", "Jet_btagDeepFlavB", "--btag-min", 0.5)
CPU = ("--device", "cpu")


def baseline_rate(folder: Path) -> float:
    """Random weights take as long as trained ones."""
    weights = folder / "paper.safetensors"
    save_model(weights, fresh_network(PRESETS["paper"], Topology.load("ttbar"), 0), Selection(), {})
    events = 1_000 * available_cores()
    return events / interfaces.python_call(
        inputs.make(folder, events), model=weights, decoder="iterative", device="cpu"
    )


def main(large: int, delphes: Path | None, spanet: Path | None, folder: Path) -> None:
    baseline, medium = baseline_rate(folder), large // 10
    print(f"{available_cores()} cores, torch {torch.__version__}\n")
    print(
        "| Case | Events | Seconds | Events a second | Times the baseline | Peak MB "
        "|\n|---|--:|--:|--:|--:|--:|"
    )

    def row(case: str, events: int, seconds: float, megabytes: float | None = None) -> None:
        rate, memory = events / seconds, f"{megabytes:.0f}" if megabytes else ""
        print(
            f"| {case} | {events:,} | {seconds:.2f} | {rate:,.0f} | {rate / baseline:.1f} | "
            f"{memory} |",
            flush=True,
        )

    row("Baseline", 1_000, 1_000 / baseline)
    if spanet:
        script = Path(__file__).with_name("spanet_rate.py")
        row(
            "SPANet",
            1_000,
            1_000
            / float(subprocess.check_output([spanet, script, inputs.make(folder, 5_000, "flat")])),
        )
    for events in (100, 5_000, medium, large):
        row("Command", events, *interfaces.command(inputs.make(folder, events), *CPU))
    for events in (100, 5_000, large):
        path = inputs.make(folder, events)
        row("Python call", events, interfaces.python_call(path, device="cpu"))
        for executor in ("iterative", "futures", "dask"):
            row(f"Processor, {executor} executor", events, interfaces.coffea(path, executor))
    if torch.cuda.is_available():
        row(
            f"Python call, {torch.cuda.get_device_name()}",
            large,
            interfaces.python_call(path, device="cuda"),
        )

    row(
        "Command, NanoAOD layout",
        medium,
        *interfaces.command(inputs.make(folder, medium, "nanoaod"), *CPU, *NANO_TAGS),
    )
    row(
        "Command, `--decoder iterative`",
        medium,
        *interfaces.command(inputs.make(folder, medium), *CPU, "--decoder", "iterative"),
    )
    row(
        "Command, 12 to 20 jets",
        medium // 5,
        *interfaces.command(inputs.make(folder, medium // 5, busy=True), *CPU),
    )
    for model in ("ttbar-ljets", "tth"):
        path = inputs.make(folder, medium, "flat", model=model)
        row(
            f"Command, `--model {model}`", medium, *interfaces.command(path, *CPU, "--model", model)
        )
    example, entries = (
        Path(shutil.copy(EXAMPLE, folder)),
        uproot.open(EXAMPLE)["Delphes"].num_entries,
    )
    if delphes:
        copies = max(1, 2 * medium // entries)
        Installation.find(delphes).run(
            "hadd", "-fk", "merged.root", *[example] * copies, folder=folder
        )
        row(
            "Command, Delphes' own output",
            copies * entries,
            *interfaces.command(folder / "merged.root", *CPU),
        )
    labelled = inputs.make(folder, medium, "flat")
    row("`evaluate`", medium, *interfaces.process("pairton-hep", "evaluate", labelled, *CPU))
    timing = interfaces.process(
        "pairton-hep", "train", labelled, "--steps", 200, "-o", folder / "trained", *CPU
    )
    row("`train`, 200 steps", load_model(folder / "trained").training["events"], *timing)

    imports = min(
        interfaces.process(sys.executable, "-c", "import torch, uproot, awkward")[0]
        for _ in range(3)
    )
    small = min(interfaces.command(example, *CPU)[0] for _ in range(3))
    print(
        f"\nThe example takes {small:.2f} s, {small / imports:.2f} times the import of torch, "
        f"uproot and awkward."
    )
    stages = interfaces.stages(inputs.make(folder, medium))
    print(
        "Share of CPU time:",
        ", ".join(f"{stage} {s / stages.total():.0%}" for stage, s in stages.items()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=1_000_000, help="events in the largest file")
    parser.add_argument(
        "--delphes", type=Path, help="its conda environment, to time a large file of its own"
    )
    parser.add_argument("--spanet", type=Path, help="the Python of an environment that has spanet")
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
