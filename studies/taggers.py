"""What calibrated scores add to a yes/no tag: python studies/taggers.py FOLDER

Delphes has no b score, so one is made up: a Gaussian around a mean that depends on the jet's
flavour. At its medium working point it tags 78% of b, 14% of c and 1% of light jets.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from cards import figures, percent
from samples import sample
from scipy.stats import norm

from pairton_hep import Pairton

SHAPES = ("jet_nCharged", "jet_nNeutrals", "jet_ptD", "jet_width")


def with_b_score(path: Path, seed: int) -> Path:
    """A copy of the first 90,000 events, whose tag is the score's medium working point."""
    events = uproot.open(path)["Delphes"].arrays(filter_name="jet_*", entry_stop=90_000)
    jets = ak.zip({name.removeprefix("jet_"): events[name] for name in events.fields})
    flavor = ak.flatten(jets.flavor).to_numpy()
    mean = norm.ppf(np.select([flavor == 5, flavor == 4], [0.78, 0.14], 0.01))
    score = ak.unflatten(np.random.default_rng(seed).normal(mean), ak.num(jets))
    jets["score"], jets["bTag"] = 1 / (1 + np.exp(-score)), score > 0
    output = path.with_stem(f"{path.stem}_scored")
    with uproot.recreate(output) as file:
        file.mktree("Delphes", {"jet": jets.type.content})
        file["Delphes"].extend({"jet": jets})
    return output


def gain(train: Path, test: Path, scores: tuple[str, ...]) -> str:
    tagger = train.with_suffix(".json")
    flags = [word for score in scores for word in ("--score", score)]
    command = ["pairton-hep", "calibrate", train, *flags, "-o", tagger, "--overwrite"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    without, with_it = (
        percent(figures(pairton, test)["methods"]["joint"]["efficiency"]["Event"]["all"])
        for pairton in (Pairton.load(), Pairton.load(tagger=tagger))
    )
    return f"| {', '.join(scores)} | {without} | {with_it} |"


def main(folder: Path) -> None:
    train, test = sample(folder, "paper_train_1"), sample(folder, "paper_test")
    print(gain(with_b_score(train, 1), with_b_score(test, 2), ("jet_score",)))
    train, test = sample(folder, "cms04_train"), sample(folder, "cms04_test")
    stored = uproot.open(train)["Delphes"].keys()
    print(gain(train, test, tuple(name for name in SHAPES if name in stored)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
