"""What ``train --from ttbar``, with its defaults, adds: python studies/fine_tuning.py FOLDER"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import numpy as np
from samples import sample

from pairton_hep import Pairton
from pairton_hep.analysis import metrics, outcomes
from pairton_hep.inputs.labelled import open_labelled, write_labelled
from pairton_hep.inputs.reader import Columns
from pairton_hep.topology import Topology


def recalibrated(path: Path) -> Path:
    """A copy whose jets are 6% harder and 25% heavier, as with another calibration."""
    output, harder, heavier = path.with_stem(f"{path.stem}_shifted"), *np.float32([1.06, 1.25])
    with open_labelled(path, None, Columns(), Topology.load("ttbar")) as file:
        chunks = (
            events.with_jets(pt=events.jets["pt"] * harder, mass=events.jets["mass"] * heavier)
            for events in file.labelled_chunks(50_000)
        )
        write_labelled(output, chunks, {})
    return output


def figures(model: str | Path, test: Path) -> tuple[str, str]:
    ours = metrics.summary(outcomes.evaluate(Pairton.load(model), [test]))["methods"]["joint"]
    gap = max(map(metrics.largest_gap, ours["reliability"].values()))
    return f"{100 * ours['efficiency']['Event']['all']['value']:.1f}", f"{gap:.3f}"


def main(folder: Path) -> None:
    cases = {
        name: [sample(folder, f"{name}_{use}") for use in ("train", "test")]
        for name in ("atlas", "cms")
    }
    cases["shifted"] = [recalibrated(sample(folder, n)) for n in ("paper_train_1", "paper_test")]
    print("| Sample | Seconds | Event efficiency | Gap |\n|---|--:|---|---|")
    for name, (own, test) in cases.items():
        tuned = folder / f"tuned_{name}.safetensors"
        if not tuned.exists():
            command = ["pairton-hep", "train", own, "--from", "ttbar", "-o", tuned]
            subprocess.run(command, check=True, stdout=sys.stderr)
        changes = map(" to ".join, zip(figures("ttbar", test), figures(tuned, test), strict=True))
        seconds = Pairton.load(tuned).model.training["seconds"]
        print(f"| {name} | {seconds:.0f} | {' | '.join(changes)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
