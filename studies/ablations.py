"""Compare architectures and settings: python studies/ablations.py FOLDER [STUDY...]

The runs of a study share a budget and are measured on the same test events. Finished runs are
kept. Budgets in minutes need an idle core, with native bfloat16.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from samples import sample

from pairton_hep import Pairton
from pairton_hep.analysis import metrics, outcomes
from pairton_hep.model.config import PRESETS, ModelConfig
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.plan import Plan
from pairton_hep.training.samples import Source
from pairton_hep.training.start import fresh_network

DEFAULT, PAPER = PRESETS["default"], PRESETS["paper"]
SMALL = PAPER.updated(single=32, pair=16, blocks=2, dropout=0.0)
ONE_SHOT = SMALL.updated(schedule="one_shot")


@dataclass(frozen=True)
class Run:
    config: ModelConfig = DEFAULT
    plan: dict[str, Any] = field(default_factory=dict)
    samples: tuple[str, ...] = ("paper_train_1", "paper_train_2")


STUDIES = {
    "paper": (
        Plan(steps=1_500, batch_size=128, precision="bfloat16"),
        "iterative",
        {
            "Transformer, one shot": Run(
                ONE_SHOT.updated(operations=["attention", "single_transition"])
            ),
            "Attention bias, one shot": Run(
                ONE_SHOT.updated(operations=["biased_attention", "single_transition"])
            ),
            "Pairformer, one shot": Run(ONE_SHOT),
            "Pairformer, three steps": Run(SMALL),
            "Pairformer, four steps": Run(SMALL.updated(schedule="stepwise")),
            "The `paper` preset": Run(PAPER, {"steps": 500, "rate": 0.003}),
        },
    ),
    "default": (
        Plan(minutes=1, batch_size=512, rate=0.005, precision="bfloat16"),
        "joint",
        {
            **{f"Default, seed {seed}": Run(plan={"seed": seed}) for seed in range(3)},
            "No second look": Run(DEFAULT.updated(shortlist=0)),
            "Shortlist of 16": Run(DEFAULT.updated(shortlist=16)),
            "No trunk": Run(DEFAULT.updated(blocks=0)),
            "Triangle multiplication": Run(
                DEFAULT.updated(operations=["exchange", "triangle_outgoing"])
            ),
            "Triangle attention": Run(
                DEFAULT.updated(operations=["exchange", "triangle_starting"])
            ),
            "Twice as wide": Run(
                DEFAULT.updated(single=128, pair=64, candidate=48, second_look=192)
            ),
            "AdamW": Run(plan={"optimizer": "adamw"}),
            "Fast mode alone": Run(samples=("paper_fast_1",)),
        },
    ),
}


def measure(folder: Path, study: str) -> None:
    budget, decoder, runs = STUDIES[study]
    print("\n| Run | Parameters | Steps | Seconds | Loss | 6 / 7 / 8+ jets | Event |")
    print("|---|--:|--:|--:|--:|---|--:|")
    test = sample(folder, "paper_test")
    for name, run in runs.items():
        weights, plan = folder / f"{name}.safetensors", budget.updated(**run.plan)
        if not weights.exists():
            network = fresh_network(run.config, Topology.load("ttbar"), plan.seed)
            sources = [Source(sample(folder, source)) for source in run.samples]
            loop.train(network, sources, weights, plan)
        pairton = Pairton.load(weights, decoder=decoder)
        figures = metrics.summary(outcomes.evaluate(pairton, [test]))["methods"][decoder]
        *bins, event = (f"{100 * r['value']:.1f}" for r in figures["efficiency"]["Event"].values())
        size, record = (
            sum(p.numel() for p in pairton.model.network.parameters()),
            pairton.model.training,
        )
        print(
            f"| {name} | {size:,} | {record['step']:,} | {record['seconds']:.0f} | "
            f"{record['best_loss']:.3f} | {' / '.join(bins)} | {event} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for chosen in arguments.studies:
        measure(arguments.folder, chosen)
