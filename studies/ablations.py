"""Test the paper's claims on small networks: python studies/ablations.py FOLDER

Every run has the paper's inputs and loss, true labels, and the same number of steps. Finished runs
are kept. It needs a C++ compiler.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from samples import sample

from pairton_hep import Pairton
from pairton_hep.evaluation import metrics, outcomes
from pairton_hep.model.config import PaperConfig
from pairton_hep.model.weights import load_model, save_model
from pairton_hep.topology import Topology
from pairton_hep.training import loop
from pairton_hep.training.plan import Plan
from pairton_hep.training.samples import Source
from pairton_hep.training.start import fresh_network, with_config

SMALL = PaperConfig(single=32, pair=16, blocks=2, heads=1)
ONE_SHOT = SMALL.updated(schedule="one_shot")
RUNS = {  # each with the share of batches that reveal the network's own choices
    "transformer": (ONE_SHOT.updated(architecture="transformer", blocks=3), 0.0),
    "attention_bias": (ONE_SHOT.updated(architecture="attention_bias", blocks=3), 0.0),
    "one_shot": (ONE_SHOT, 0.0),
    "deep": (ONE_SHOT.updated(blocks=6), 0.0),
    "three_steps": (SMALL, 0.0),
    "four_steps": (SMALL.updated(schedule="stepwise"), 0.0),
    "own_choices": (SMALL, 0.2),
}


def trained(folder: Path, name: str, seed: int, steps: int) -> Path:
    weights, (config, own_choices) = folder / f"{name}-{steps}-{seed}.safetensors", RUNS[name]
    if not weights.exists():
        plan = Plan(steps=steps, batch_size=128, compile=True, seed=seed)
        sources = [Source(sample(folder, f"paper_train_{part}")) for part in (1, 2)]
        network = fresh_network(config, Topology.load("ttbar"), seed)
        torch.compiler.reset()
        loop.train(network, sources, weights, plan.updated(own_choices=own_choices))
    return weights


def efficiencies(weights: Path, test: Path) -> list[float]:
    """For 6, 7, 8+ and all jets; then in the lowest and the highest bin of m(ttbar)."""
    figures = metrics.summary(outcomes.evaluate(Pairton.load(weights), [test]))
    ours = figures["methods"]["iterative"]
    lowest, *_, highest, _ = ours["efficiency_by_mass"].values()
    return [100 * r["value"] for r in (*ours["efficiency"]["Event"].values(), lowest, highest)]


def shipped(folder: Path, schedule: str) -> Path:
    """The shipped pairformer, which was trained for three steps, decoded by this schedule."""
    model, weights = load_model("ttbar", "iterative"), folder / f"shipped-{schedule}.safetensors"
    save_model(
        weights, with_config(model.network, schedule=schedule), model.selection, {}, overwrite=True
    )
    return weights


def print_row(name: str, seeds: list[Path], test: Path) -> None:
    runs = np.array([efficiencies(weights, test) for weights in seeds])
    *by_jets, mean, low, high = (f"{mean:.1f}" for mean in runs.mean(0))
    each = ", ".join(f"{value:.1f}" for value in runs[:, 3])
    print(f"| {name} | {' / '.join(by_jets)} | {low} | {high} | {mean} | {each} |", flush=True)


def main(folder: Path, steps: int, seeds: int) -> None:
    print("| Run | 6 / 7 / 8+ jets | Below 400 GeV | 760 to 1040 GeV | All | For each seed |")
    print("|---|---|--:|--:|--:|---|")
    test = sample(folder, "paper_test")
    for name in RUNS:
        print_row(name, [trained(folder, name, seed, steps) for seed in range(seeds)], test)
    for schedule in ("one_shot", "paper"):
        print_row(f"shipped, {schedule}", [shipped(folder, schedule)], test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
