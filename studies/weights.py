"""Remake the shipped weights, from simulation onwards: python studies/weights.py FOLDER [MODEL...]

Samples and weights go to FOLDER. Finished steps are skipped and an interrupted one is resumed.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

from samples import sample

from pairton_hep.model.config import PRESETS
from pairton_hep.model.network import Network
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


PAPER = {"paper_train_1": 1.0, "paper_train_2": 1.0}
FAST = ["paper_fast_1", "paper_fast_2", "atlas_fast", "cms_fast"]

PRETRAINING = Stage(
    PAPER | {"atlas_train": 1.5, "cms_train": 1.5} | dict.fromkeys(FAST, 0.9), 15_650, 0.007
)
STAGES = {
    "ttbar": Stage(
        PAPER | {"atlas_train": 2, "cms_train": 2, "atlas_fast": 0.35, "cms_fast": 0.35},
        2_466,
        0.0015,
    ),
    "ttbar-ljets": Stage(
        dict.fromkeys(["ljets_paper_fast", "ljets_cms_fast", "ljets_atlas_fast"], 1), 988, 0.004
    ),
    "tth": Stage(
        dict.fromkeys(["tth_paper_fast", "tth_cms_fast"], 1), 2_415, 0.003, batch_size=256
    ),
}
"""Each model goes on from the pre-training on ttbar."""


def report(progress: Progress, score: Score | None) -> None:
    if score:
        print(
            f"step {progress.step}, {progress.seconds:.0f} s, epoch {progress.epochs:.1f}: {score}",
            flush=True,
        )


def run(network: Network, stage: Stage, seed: int, output: Path) -> None:
    if not output.exists():
        sources = [
            Source(sample(output.parent, name), share) for name, share in stage.shares.items()
        ]
        plan = Plan(
            steps=stage.steps, rate=stage.rate, batch_size=stage.batch_size, vary=True, seed=seed
        )
        loop.train(network, sources, output, plan, report=report)


def remake(model: str, folder: Path) -> None:
    start = folder / "pretrained.safetensors"
    run(fresh_network(PRESETS["default"], Topology.load("ttbar"), 0), PRETRAINING, 1, start)
    run(copy_of(start, Topology.load(model)), STAGES[model], 2, folder / f"{model}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(STAGES))
    arguments = parser.parse_args()
    for name in arguments.models:
        remake(name, arguments.folder)
