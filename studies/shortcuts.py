"""What pruning and selective reranking cost in efficiency: python studies/shortcuts.py FOLDER"""

from __future__ import annotations

import sys
from pathlib import Path

from samples import sample

from pairton_hep import Pairton
from pairton_hep.evaluation import outcomes
from pairton_hep.inputs.selection import Selection
from pairton_hep.model.weights import save_model
from pairton_hep.training.start import copy_of, with_config

CHANGES = {
    "As shipped": {},
    "Rerank every event": {"rerank_above": 0},
    "Rerank none": {"rerank_above": 1},
    "Prune no jet": {"searched_jets": 16},
}


def main(folder: Path) -> None:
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
