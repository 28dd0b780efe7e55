"""Remake the shipped weights, from simulation onwards: python studies/weights.py FOLDER [MODEL...]

Samples and weights go to FOLDER. Finished steps are skipped and an interrupted one is resumed.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

from samples import sample

from pairton_hep.model.config import PRESETS
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.plan import Plan, Progress
from pairton_hep.training.samples import Source
from pairton_hep.training.start import copy_of, fresh_network
from pairton_hep.training.validation import Score


@dataclass(frozen=True)
class Stage:
    shares: dict[str, float]
    steps: int
    rate: float
    batch_size: int = 512


FULL = {"paper_train_1": 1, "paper_train_2": 1, "atlas_train": 1.5, "cms_train": 1.5}

STAGES = {
    "ttbar": [
        Stage(
            FULL | dict.fromkeys(["paper_fast_1", "paper_fast_2", "atlas_fast", "cms_fast"], 0.9),
            20_000,
            0.007,
        ),
    ],
}


def report(progress: Progress, score: Score | None) -> None:
    if score:
        print(
            f"step {progress.step}, {progress.seconds:.0f} s, epoch {progress.epochs:.1f}: {score}",
            flush=True,
        )


def remake(model: str, folder: Path) -> None:
    network = fresh_network(PRESETS["default"], Topology.load(model), seed=0)
    for number, stage in enumerate(STAGES[model], 1):
        last = number == len(STAGES[model])
        output = folder / f"{model}{'' if last else f'-stage{number}'}.safetensors"
        if not output.exists():
            sources = [Source(sample(folder, name), share) for name, share in stage.shares.items()]
            plan = Plan(
                rate=stage.rate,
                batch_size=stage.batch_size,
                vary=True,
                seed=number,
                steps=stage.steps,
            )
            loop.train(network, sources, output, plan, report=report)
        network = copy_of(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(STAGES))
    arguments = parser.parse_args()
    for name in arguments.models:
        remake(name, arguments.folder)
