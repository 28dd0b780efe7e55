"""Remake the shipped weights, from simulation onwards: python studies/weights.py FOLDER [MODEL...]

Samples and weights go to FOLDER. Finished steps are skipped and an interrupted one is resumed.
Training is in bfloat16, so it needs a processor that has it.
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
    topology: str
    start: str | None
    """The stage that this one goes on from."""
    shares: dict[str, float]
    steps: int
    batch_size: int
    rate: float
    seed: int


def _paper(share: float) -> dict[str, float]:
    return {"paper_train_1": share, "paper_train_2": share}


def _fast(prefix: str) -> dict[str, float]:
    return {f"{prefix}_{detector}_fast": 1 for detector in ("paper", "atlas", "cms")}


_ALL_FAST = {"paper_fast_1": 1, "paper_fast_2": 1, "atlas_fast": 0.7, "cms_fast": 0.7}
_OTHER_FULL = {"atlas_train": 1.5, "cms_train": 1.5}
STAGES = {
    "pretrained": Stage("ttbar", None, _paper(0.6) | _ALL_FAST, 36_000, 1024, 0.004, 1),
    "ttbar": Stage("ttbar", "pretrained", _paper(1) | _OTHER_FULL, 2_500, 1024, 0.0007, 2),
    "tth": Stage("tth", "pretrained", _fast("tth"), 12_000, 256, 0.002, 2),
    "ljets-pretrained": Stage(
        "ttbar-ljets", "pretrained", _fast("ljets") | {"ljets_train": 2}, 2_500, 512, 0.002, 2
    ),
    "ttbar-ljets": Stage(
        "ttbar-ljets", "ljets-pretrained", {"ljets_train": 1}, 100, 256, 0.0003, 3
    ),
}


def report(progress: Progress, score: Score | None) -> None:
    if score:
        print(
            f"step {progress.step}, {progress.seconds:.0f} s, epoch {progress.epochs:.1f}: {score}",
            flush=True,
        )


def remake(name: str, folder: Path) -> Path:
    stage, output = STAGES[name], folder / f"{name}.safetensors"
    if not output.exists():
        topology = Topology.load(stage.topology)
        if stage.start:
            network = copy_of(remake(stage.start, folder), topology)
        else:
            network = fresh_network(PRESETS["default"], topology, 0)
        sources = [Source(sample(folder, source), share) for source, share in stage.shares.items()]
        plan = Plan(
            steps=stage.steps, batch_size=stage.batch_size, rate=stage.rate, seed=stage.seed
        )
        plan = plan.updated(vary=True, precision="bfloat16")
        loop.train(network, sources, output, plan, report=report)
    return output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(STAGES))
    arguments = parser.parse_args()
    for name in arguments.models:
        remake(name, arguments.folder)
