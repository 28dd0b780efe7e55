"""Every sample behind the shipped weights and their model cards, made when first asked for."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    collisions: int
    seed: int
    options: tuple[str, ...] = ()


def _of(collisions: int, seed: int, options: str = "", *pythia: str) -> Recipe:
    settings = [word for setting in pythia for word in ("--pythia", setting)]
    return Recipe(collisions, seed, (*options.split(), *settings))


TOP_MASSES = (166.5, 172.5, 178.5)

RECIPES = {
    "paper_train_1": _of(750_000, 101),
    "paper_train_2": _of(1_000_000, 102),
    "paper_test": _of(200_000, 103),
    "atlas_train": _of(45_000, 104, "--detector atlas"),
    "atlas_test": _of(30_000, 105, "--detector atlas"),
    "cms_train": _of(35_000, 106, "--detector cms"),
    "cms_test": _of(30_000, 107, "--detector cms"),
    "paper_fast_1": _of(1_500_000, 1, "--fast"),
    "paper_fast_2": _of(2_500_000, 4, "--fast"),
    "atlas_fast": _of(1_000_000, 2, "--fast --detector atlas"),
    "cms_fast": _of(1_000_000, 3, "--fast --detector cms"),
    **{f"mass_{m}": _of(50_000, 401, "--fast", f"6:m0 = {m}") for m in TOP_MASSES},
    "qcd": _of(
        150_000, 402, "--fast --background", "HardQCD:hardbbbar = on", "PhaseSpace:pTHatMin = 100"
    ),
    "ljets_paper_fast": _of(400_000, 201, "--topology ttbar-ljets --fast"),
    "ljets_atlas_fast": _of(250_000, 202, "--topology ttbar-ljets --fast --detector atlas"),
    "ljets_cms_fast": _of(300_000, 203, "--topology ttbar-ljets --fast --detector cms"),
    "ljets_train": _of(25_000, 204, "--topology ttbar-ljets"),
    "ljets_test": _of(60_000, 206, "--topology ttbar-ljets"),
    "tth_paper_fast": _of(900_000, 301, "--topology tth --fast"),
    "tth_atlas_fast": _of(200_000, 302, "--topology tth --fast --detector atlas"),
    "tth_cms_fast": _of(300_000, 303, "--topology tth --fast --detector cms"),
    "tth_test": _of(25_000, 305, "--topology tth"),
}


def sample(folder: Path, name: str) -> Path:
    path, recipe = folder / f"{name}.root", RECIPES[name]
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        size = ["-n", str(recipe.collisions), "--seed", str(recipe.seed)]
        subprocess.run(["pairton-hep", "simulate", "-o", path, *size, *recipe.options], check=True)
    return path
