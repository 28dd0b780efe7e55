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
from pairton_hep.model.weights import load_model, save_model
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
    validation: tuple[str, ...] = ()
    """The samples that the paper's model fits its probabilities to."""
    large_jets: bool = False
    """Train the large-jet head, and nothing else."""
    config: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Blend:
    """The weights that lie a `share` of the way from those of one stage to those of the next."""

    first: str
    second: str
    share: float

    def write(self, output: Path, folder: Path) -> None:
        first, second = (load_model(remake(name, folder)) for name in (self.first, self.second))
        network, start = with_config(second.network), first.network.state_dict()
        network.load_state_dict(
            {k: start[k].lerp(v, self.share) for k, v in network.state_dict().items()}
        )
        save_model(output, network, second.selection, second.training)


def _fast(prefix: str) -> dict[str, float]:
    return {f"{prefix}_{detector}_fast": 1 for detector in ("paper", "atlas", "cms")}


def _mixed(prefix: str, all_events: float, full: float) -> dict[str, float]:
    return {f"{prefix}_paper_fast": 1, f"{prefix}_fast_all": all_events, f"{prefix}_train": full}


def _full(prefix: str) -> dict[str, float]:
    return {f"{prefix}_finish": 1, f"{prefix}_train": 0.4}


ATLAS = {"paper_train_1": 1, "paper_train_2": 1}
MOSTLY_ATLAS = ATLAS | {"cms04_train": 0.5}
ALL_FULL = ATLAS | {"cms04_train": 1, "boosted_train": 1}
ALL_FAST = {"paper_fast_1": 1, "paper_fast_2": 1, "atlas_fast": 0.7, "cms_fast": 0.7}
ANY_MASS_MIX = {"anymass_fast": 1, "anymass_train": 1.5}
ANYMASS, LJETS, TTH = "ttbar-anymass", "ttbar-ljets", "tth"

STAGES: dict[str, Stage | Blend] = {
    # A wide network teaches the narrow default one, and is the start of the other final states.
    "pretrained": Stage("wide", ALL_FAST | dict.fromkeys(ATLAS, 0.6), 36_000, 1024, 0.004),
    "wide-ttbar": Stage("pretrained", ALL_FULL, 3_300, 1024, 0.0012),
    "taught": Stage("default", ALL_FULL, 11_200, 768, 0.008, teacher="wide-ttbar"),
    "resolved": Stage("taught", MOSTLY_ATLAS, 1_500, 1024, 0.0008),
    "joint/ttbar": Stage(
        "resolved", {"cms04_train": 1, "boosted_train": 2}, 2_500, 512, 0.01, large_jets=True,
        config={"searched_jets": 10},
    ),
    # An unknown mass. Light tops are seldom fully matched, so one stage adds more of them.
    # That finds more tops and sculpts QCD more; the blend was chosen on the cards' samples.
    "anymass-pretrained": Stage(
        "wide-ttbar", {"anymass_fast": 1}, 2_400, 512, 0.003, ANYMASS,
        config={"shortlist": 12, "partial": False},
    ),
    "anymass-mixed": Stage("anymass-pretrained", ANY_MASS_MIX, 3_600, 512, 0.002, ANYMASS),
    "anymass-lighter": Stage(
        "anymass-mixed", ANY_MASS_MIX | {"lighter_fast": 0.7}, 900, 1024, 0.001, ANYMASS,
        config={"shortlist": 8},
    ),
    "joint/ttbar-anymass": Blend("anymass-mixed", "anymass-lighter", 0.4),
    # The other final states likewise: a wide network teaches a narrow one.
    "ljets-pretrained": Stage("pretrained", _fast("ljets"), 2_500, 512, 0.002, LJETS),
    "wide-ljets": Stage("ljets-pretrained", _mixed("ljets", 2, 5), 1_300, 512, 0.0008, LJETS),
    "ljets-taught": Stage(
        "resolved", _mixed("ljets", 2, 4), 6_000, 512, 0.006, LJETS, teacher="wide-ljets"
    ),
    "ljets-resolved": Stage("ljets-taught", _full("ljets"), 250, 512, 0.0004, LJETS),
    "joint/ttbar-ljets": Stage(
        "ljets-resolved", {"ljets_train": 1}, 300, 256, 0.002, LJETS, large_jets=True
    ),
    "tth-pretrained": Stage("pretrained", _fast("tth"), 12_000, 256, 0.002, TTH),
    "wide-tth": Stage(
        "tth-pretrained", _mixed("tth", 2, 4), 1_500, 256, 0.0008, TTH, config={"searched_jets": 11}
    ),
    "tth-taught": Stage(
        "resolved", _mixed("tth", 1.5, 4), 7_000, 256, 0.006, TTH, teacher="wide-tth",
        config={"searched_jets": 11},
    ),
    "tth-resolved": Stage("tth-taught", _full("tth"), 250, 512, 0.0004, TTH),
    "joint/tth": Stage("tth-resolved", {"tth_train": 1}, 300, 256, 0.002, TTH, large_jets=True),
    # The paper's model.
    "paper-taught": Stage("paper", MOSTLY_ATLAS, 18_700, 128, 0.003, teacher="wide-ttbar"),
    "paper/ttbar": Stage("paper-taught", ATLAS, 150, 256, 0.0001, validation=("paper_train_2",)),
    "paper/ttbar-ljets": Stage(
        "paper-taught", {"ljets_paper_fast": 1, "ljets_train": 3}, 900, 128, 0.001, LJETS,
        teacher="wide-ljets", validation=("ljets_finish",),
    ),
    "paper/tth": Stage(
        "paper-taught", {"tth_paper_fast": 1, "tth_train": 3}, 750, 128, 0.001, TTH,
        teacher="wide-tth", validation=("tth_finish",),
    ),
}  # fmt: skip


def report(progress: Progress, score: Score | None) -> None:
    if score:
        print(f"step {progress.step}, {progress.seconds:.0f} s: {score}", flush=True)


def store_in_float16(weights: Path) -> None:
    """This halves the pairformer's file. Its small calibration network stays in float32."""
    model = load_model(weights)
    network = with_config(model.network)
    for name, part in network.named_children():
        if name != "calibration":
            part.half()
    save_model(weights, network, model.selection, model.training, overwrite=True)


def remake(name: str, folder: Path) -> Path:
    stage, output = STAGES[name], folder / f"{name}.safetensors"
    if output.exists():
        return output
    output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(stage, Blend):
        stage.write(output, folder)
        return output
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
    validation = [sample(folder, source) for source in stage.validation]
    loop.train(network, sources, output, plan, validation=validation, report=report)
    if name.startswith("paper/"):
        store_in_float16(output)
    return output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", default=list(STAGES))
    arguments = parser.parse_args()
    for name in arguments.stages:
        remake(name, arguments.folder)
