"""The table of the model cards: python studies/cards.py FOLDER [--model WEIGHTS]"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from samples import sample

from pairton_hep import Pairton
from pairton_hep.analysis import metrics, outcomes

ROWS: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "ttbar": [
        ("`paper`", "paper_test", {}),
        ("`paper`, iterative decoder", "paper_test", {"decoder": "iterative"}),
        ("`paper`, jets from 27 GeV at any η", "paper_test", {"pt_min": 27, "eta_max": 10}),
        ("`atlas`", "atlas_test", {}),
        ("`cms`", "cms_test", {}),
    ],
    "ttbar-ljets": [
        ("`paper`", "ljets_test", {}),
        ("`paper`, iterative decoder", "ljets_test", {"decoder": "iterative"}),
    ],
    "tth": [
        ("`paper`", "tth_test", {}),
        ("`paper`, iterative decoder", "tth_test", {"decoder": "iterative"}),
    ],
}


def main(folder: Path, model: str) -> None:
    for name, test, options in ROWS[Pairton.load(model).topology.name]:
        figures = metrics.summary(
            outcomes.evaluate(Pairton.load(model, **options), [sample(folder, test)])
        )
        ours, baseline = figures["methods"].values()
        *bins, event = ours["efficiency"]["Event"].values()
        gap = max(map(metrics.largest_gap, ours["reliability"].values()))
        cells = [
            name,
            f"{figures['matched']:,}",
            " / ".join(f"{100 * rate['value']:.1f}" for rate in bins),
            f"{100 * event['value']:.1f} ± {50 * (event['high'] - event['low']):.1f}",
            f"{100 * baseline['efficiency']['Event']['all']['value']:.1f}",
            ", ".join(
                f"{k} {100 * v['all']['value']:.1f}"
                for k, v in ours["efficiency"].items()
                if k != "Event"
            ),
            f"{gap:.3f}",
            f"{100 * ours['half_kept']['purity']:.1f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="ttbar")
    main(**vars(parser.parse_args()))
