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


TOP_MASSES = (150.0, 172.5, 195.0)
_LIGHTER = str(Path(__file__).with_name("ttbar-lighter.toml"))
_CMS = "--detector cms04 --fatjets"

RECIPES = {
    "paper_train_1": _of(750_000, 101),
    "paper_train_2": _of(1_000_000, 102),
    "paper_test": _of(200_000, 103),
    "cms04_train": _of(720_000, 108, _CMS),
    "cms04_test": _of(80_000, 109, _CMS),
    "boosted_train": _of(40_000, 110, _CMS, "PhaseSpace:pTHatMin = 300"),
    "boosted_test": _of(14_000, 111, _CMS, "PhaseSpace:pTHatMin = 400"),
    "qcd": _of(
        37_000,
        112,
        "--detector cms04 --background",
        "HardQCD:all = on",
        "PhaseSpace:pTHatMin = 130",
    ),
    **{f"mass_{mass}": _of(8_000, 401, "", f"6:m0 = {mass}") for mass in TOP_MASSES},
    "atlas_test": _of(30_000, 105, "--detector atlas"),
    "cms_test": _of(30_000, 107, "--detector cms"),
    "paper_fast_1": _of(1_500_000, 1, "--fast"),
    "paper_fast_2": _of(2_500_000, 4, "--fast"),
    "atlas_fast": _of(1_000_000, 2, "--fast --detector atlas"),
    "cms_fast": _of(1_000_000, 3, "--fast --detector cms"),
    "anymass_fast": _of(600_000, 501, "--topology ttbar-anymass --fast"),
    "anymass_train": _of(180_000, 502, "--topology ttbar-anymass"),
    "lighter_fast": Recipe(200_000, 503, ("--topology", _LIGHTER, "--fast")),
    "ljets_paper_fast": _of(300_000, 201, "--topology ttbar-ljets --fast"),
    "ljets_atlas_fast": _of(250_000, 202, "--topology ttbar-ljets --fast --detector atlas"),
    "ljets_cms_fast": _of(300_000, 203, "--topology ttbar-ljets --fast --detector cms"),
    "ljets_fast_all": _of(100_000, 207, "--topology ttbar-ljets --fast --all-events"),
    "ljets_train": _of(30_000, 204, "--topology ttbar-ljets --fatjets"),
    "ljets_finish": _of(60_000, 208, "--topology ttbar-ljets"),
    "ljets_test": _of(25_000, 206, "--topology ttbar-ljets"),
    "tth_paper_fast": _of(400_000, 301, "--topology tth --fast"),
    "tth_atlas_fast": _of(200_000, 302, "--topology tth --fast --detector atlas"),
    "tth_cms_fast": _of(300_000, 303, "--topology tth --fast --detector cms"),
    "tth_fast_all": _of(50_000, 306, "--topology tth --fast --all-events"),
    "tth_train": _of(25_000, 304, "--topology tth --fatjets"),
    "tth_finish": _of(50_000, 307, "--topology tth"),
    "tth_test": _of(25_000, 305, "--topology tth"),
}


def sample(folder: Path, name: str) -> Path:
    path, recipe = folder / f"{name}.root", RECIPES[name]
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        size = ["-n", str(recipe.collisions), "--seed", str(recipe.seed)]
        subprocess.run(["pairton-hep", "simulate", "-o", path, *size, *recipe.options], check=True)
    return path
