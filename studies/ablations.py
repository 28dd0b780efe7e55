"""Compare architectures and settings at one budget: python studies/ablations.py FOLDER

Every run has the same batches and is measured on the same test events. Finished runs are kept.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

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

# Name: the network, changes to the plan, and the decoder that is measured.
STUDIES: dict[str, dict[str, tuple[ModelConfig, dict[str, Any], Any]]] = {
    "paper": {
        "transformer": (
            SMALL.updated(operations=["attention", "single_transition"], schedule="one_shot"),
            {},
            "iterative",
        ),
        "attention bias": (
            SMALL.updated(
                operations=["biased_attention", "single_transition"], schedule="one_shot"
            ),
            {},
            "iterative",
        ),
        "pairformer, one shot": (SMALL.updated(schedule="one_shot"), {}, "iterative"),
        "pairformer, three steps": (SMALL, {}, "iterative"),
        "pairformer, four steps": (SMALL.updated(schedule="stepwise"), {}, "iterative"),
    },
    "preset": {"paper preset": (PAPER, {"rate": 0.002}, "iterative")},
    "default": {
        **{f"default, seed {seed}": (DEFAULT, {"seed": seed}, "joint") for seed in range(3)},
        "no second look": (DEFAULT.updated(shortlist=0), {}, "joint"),
        "shortlist of 16": (DEFAULT.updated(shortlist=16), {}, "joint"),
        "no trunk": (DEFAULT.updated(blocks=0), {}, "joint"),
        "with triangle multiplication": (
            DEFAULT.updated(operations=["exchange", "triangle_outgoing"]),
            {},
            "joint",
        ),
        "AdamW": (DEFAULT, {"optimizer": "adamw", "rate": 0.005}, "joint"),
    },
}


def main(folder: Path, studies: list[str], steps: int, batch_size: int) -> None:
    print(f"{steps} steps of {batch_size} events\n")
    print(
        "| Run | Decoder | Parameters | Seconds | 6 jets | 7 | 8+ | All "
        "|\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for name, (config, changes, decoder) in (
        run for study in studies for run in STUDIES[study].items()
    ):
        weights = folder / f"{name} {steps}x{batch_size}.safetensors"
        if not weights.exists():
            plan = Plan(steps=steps, batch_size=batch_size, **changes)
            network = fresh_network(config, Topology.load("ttbar"), plan.seed)
            loop.train(network, [Source(sample(folder, "paper_train_1"))], weights, plan)
        pairton = Pairton.load(weights, decoder=decoder)
        results = outcomes.evaluate(pairton, [sample(folder, "paper_test")])
        rates = metrics.efficiency(
            results, decoder, outcomes.EVENT, metrics.multiplicity_bins(results)
        )
        size = sum(parameter.numel() for parameter in pairton.model.network.parameters())
        cells = [name, decoder, f"{size:,}", f"{pairton.model.training['seconds']:.0f}"]
        print(
            "|",
            " | ".join(cells + [f"{100 * rate['value']:.1f}" for rate in rates.values()]),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=128)
    main(**vars(parser.parse_args()))
