"""Remake the shipped weights, from simulation onwards: python studies/weights.py FOLDER [STAGE...]

Samples and weights go to FOLDER. Finished stages are skipped and an interrupted one is resumed.
Training is in bfloat16, so it needs a processor that has it, and the paper's model a C++ compiler.
Stages named ``joint/...`` and ``paper/...`` give the files of ``pairton_hep/weights``.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samples import sample

from pairton_hep.model.config import PRESETS
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.plan import Plan, Progress
from pairton_hep.training.samples import Source
from pairton_hep.training.start import copy_of, fresh_network, with_config, with_large_jet_head
from pairton_hep.training.validation import Score


@dataclass(frozen=True)
class Stage:
    start: str
    """A preset, or the stage that this one goes on from."""
    shares: dict[str, float]
    """The samples, each with how often its events are used."""
    steps: int
    batch_size: int
    rate: float
    topology: str = "ttbar"
    teacher: str | None = None
    large_jets: bool = False
    """Train the large-jet head, and nothing else."""
    config: dict[str, Any] = field(default_factory=dict)


def _fast(prefix: str) -> dict[str, float]:
    return {f"{prefix}_{detector}_fast": 1 for detector in ("paper", "atlas", "cms")}


ATLAS = {"paper_train_1": 1, "paper_train_2": 1}
MOSTLY_ATLAS = ATLAS | {"cms04_train": 0.5}
ALL_FULL = ATLAS | {"cms04_train": 1, "boosted_train": 1}
ALL_FAST = {"paper_fast_1": 1, "paper_fast_2": 1, "atlas_fast": 0.7, "cms_fast": 0.7}
LJETS, TTH = "ttbar-ljets", "tth"

STAGES = {
    # A wide network teaches the narrow default one, and is the start of the other final states.
    "pretrained": Stage("wide", ALL_FAST | dict.fromkeys(ATLAS, 0.6), 36_000, 1024, 0.004),
    "wide-ttbar": Stage("pretrained", ALL_FULL, 3_300, 1024, 0.0012),
    "taught": Stage("default", ALL_FULL, 11_200, 768, 0.008, teacher="wide-ttbar"),
    "resolved": Stage("taught", MOSTLY_ATLAS, 1_500, 1024, 0.0008),
    "joint/ttbar": Stage(
        "resolved", {"cms04_train": 1, "boosted_train": 2}, 2_500, 512, 0.01, large_jets=True,
        config={"searched_jets": 10},
    ),
    "joint/ttbar-anymass": Stage(
        "wide-ttbar", {"anymass_fast": 1}, 2_400, 512, 0.003, "ttbar-anymass",
        config={"shortlist": 12, "partial": False},
    ),
    "ljets-pretrained": Stage("pretrained", _fast("ljets"), 2_500, 512, 0.002, LJETS),
    "ljets-resolved": Stage(
        "ljets-pretrained", {"ljets_paper_fast": 1, "ljets_fast_all": 2, "ljets_train": 5},
        1_300, 512, 0.0008, LJETS,
    ),
    "joint/ttbar-ljets": Stage(
        "ljets-resolved", {"ljets_train": 1}, 150, 256, 0.002, LJETS, large_jets=True
    ),
    "tth-pretrained": Stage("pretrained", _fast("tth"), 12_000, 256, 0.002, TTH),
    "tth-resolved": Stage(
        "tth-pretrained", {"tth_paper_fast": 1, "tth_fast_all": 2, "tth_train": 4},
        1_500, 256, 0.0008, TTH, config={"searched_jets": 11},
    ),
    "joint/tth": Stage("tth-resolved", {"tth_train": 1}, 150, 256, 0.002, TTH, large_jets=True),
    # The paper's model.
    "paper-taught": Stage("paper", MOSTLY_ATLAS, 18_700, 128, 0.003, teacher="wide-ttbar"),
    "paper/ttbar": Stage("paper-taught", ATLAS, 150, 256, 0.0001),
    "paper/ttbar-ljets": Stage(
        "paper-taught", {"ljets_paper_fast": 1, "ljets_train": 3}, 900, 128, 0.001, LJETS,
        teacher="ljets-resolved",
    ),
    "paper/tth": Stage(
        "paper-taught", {"tth_paper_fast": 1, "tth_train": 3}, 750, 128, 0.001, TTH,
        teacher="tth-resolved",
    ),
}  # fmt: skip


def report(progress: Progress, score: Score | None) -> None:
    if score:
        print(f"step {progress.step}, {progress.seconds:.0f} s: {score}", flush=True)


def remake(name: str, folder: Path) -> Path:
    stage, output = STAGES[name], folder / f"{name}.safetensors"
    if output.exists():
        return output
    output.parent.mkdir(parents=True, exist_ok=True)
    topology = Topology.load(stage.topology)
    if stage.start in PRESETS:
        network = fresh_network(PRESETS[stage.start], topology, 1)
    else:
        network = with_config(copy_of(remake(stage.start, folder), topology), **stage.config)
    if stage.large_jets and stage.topology != "ttbar":
        network = with_large_jet_head(network, remake("joint/ttbar", folder))
    plan = Plan(
        steps=stage.steps,
        batch_size=stage.batch_size,
        rate=stage.rate,
        seed=1,
        vary=True,
        precision="float32" if stage.large_jets else "bfloat16",
        compile=network.decoder == "iterative",
        teacher=stage.teacher and str(remake(stage.teacher, folder)),
        inputs=InputOptions(fatjets="fatjet" if stage.large_jets else None),
    )
    sources = [Source(sample(folder, source), share) for source, share in stage.shares.items()]
    loop.train(network, sources, output, plan, report=report)
    return output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", default=list(STAGES))
    arguments = parser.parse_args()
    for name in arguments.stages:
        remake(name, arguments.folder)
