"""What the shortcuts cost: python studies/shortcuts.py FOLDER

They are pruning, selective reranking, and not rerunning hopeless events under a jet variation.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from samples import sample

from pairton_hep import Pairton
from pairton_hep.analysis import reruns
from pairton_hep.analysis.views import scaled
from pairton_hep.evaluation import outcomes
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.weights import save_model
from pairton_hep.training.start import copy_of, with_config

CHANGES = {
    "As shipped": {},
    "Rerank every event": {"rerank_above": 0},
    "Rerank none": {"rerank_above": 1},
    "Prune no jet": {"searched_jets": 16},
}
TESTS = {
    "ttbar": "paper_test",
    "ttbar-anymass": "paper_test",
    "ttbar-ljets": "ljets_test",
    "tth": "tth_test",
}
CUTS = (0.05, 0.1, 0.3, 0.5)


def variations(events: Events) -> Iterator[Events]:
    """All jets up, all down, and each its own way; then the missing momentum alone."""
    rng = np.random.default_rng(0)
    for size in (0.003, 0.01, 0.03):
        for direction in (1, -1, rng.choice([-1, 1], len(events.owner))):
            yield scaled(events, 1 + size * direction)[0]
        if "met_pt" in events.columns:
            met = events.columns["met_pt"] * (1 + size * rng.normal(size=len(events)))
            yield replace(events, columns=events.columns | {"met_pt": met})


def hopeless_events(model: str, path: Path) -> None:
    pairton = Pairton.load(model)
    events = next(iter(outcomes.labelled_events(pairton, [path], lambda events: None)))
    nominal = reruns.Seen(events, pairton.eligible(events)[1])
    before, passing, lost = pairton.reconstruct(events).columns["prob"], 0, 0
    for varied in variations(events):
        shifts = reruns.largest_shifts(reruns.Seen(varied, pairton.eligible(varied)[1]), nominal)
        after = pairton.reconstruct(varied).columns["prob"]
        for cut in CUTS:
            passing += np.sum(after >= cut)
            lost += np.sum((after >= cut) & ~reruns.may_reach(cut, before, shifts))
    print(f"{model}: of {passing:,} varied events that pass a cut, {lost} would not be rerun")


def main(folder: Path) -> None:
    for model, test in TESTS.items():
        hopeless_events(model, sample(folder, test))
    weights = folder / "changed.safetensors"
    for name, changes in CHANGES.items():
        save_model(
            weights, with_config(copy_of("ttbar"), **changes), Selection(), {}, overwrite=True
        )
        found = outcomes.evaluate(Pairton.load(weights), [sample(folder, "paper_test")])
        right, matched = found.methods["joint"]["Event"].right, found.matched["Event"]
        busy = found.jets > 10
        print(
            f"{name}: {right.sum() / matched.sum():.2%}; with more than 10 jets, "
            f"{right[busy].sum()} of {matched[busy].sum()}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
