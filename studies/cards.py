"""The tables of the model cards: python studies/cards.py FOLDER [MODEL...]"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from samples import sample

from pairton_hep import Pairton
from pairton_hep.evaluation import metrics, outcomes

BOTH = [{"decoder": "joint"}, {"decoder": "iterative"}]
ROWS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "ttbar": [*(("paper_test", options) for options in BOTH), ("cms04_test", {})],
    "ttbar-anymass": [("paper_test", {})],
    "ttbar-ljets": [("ljets_test", options) for options in BOTH],
    "tth": [("tth_test", options) for options in BOTH],
}


def percent(rate: dict[str, Any]) -> str:
    return f"{100 * rate['value']:.1f}"


def figures(pairton: Pairton, test: Path, min_btags: int | None = None) -> dict[str, Any]:
    return metrics.summary(outcomes.evaluate(pairton, [test], min_btags=min_btags))


def card(folder: Path, model: str) -> None:
    for test, options in ROWS[model]:
        summary = figures(Pairton.load(model, **options), sample(folder, test))
        (method, ours), (_, baseline) = summary["methods"].items()
        *bins, event = ours["efficiency"]["Event"].values()
        cells = [
            f"`{model}`, {method}",
            test.removesuffix("_test"),
            f"{summary['matched']:,}",
            " / ".join(map(percent, bins)),
            f"{percent(event)} ± {50 * (event['high'] - event['low']):.1f}",
            percent(baseline["efficiency"]["Event"]["all"]),
            percent(ours["efficiency"]["Top"]["all"]),
            percent(ours["right_of_selected"]),
            f"{max(map(metrics.largest_gap, ours['reliability'].values())):.3f}",
            f"{100 * ours['half_kept']['purity']:.1f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def few_jets_and_large_jets(folder: Path) -> None:
    for test in ("cms04_test", "boosted_test"):
        for options in ({"partial": True}, {"fatjets": "fatjet"}):
            summary = figures(Pairton.load(**options), sample(folder, test), min_btags=0)
            ours = summary["methods"]["joint"]
            few = ours["efficiency"]["Top"].get("4-5")
            gaps = {k: round(metrics.largest_gap(v), 3) for k, v in ours["reliability"].items()}
            boosted = percent(ours["efficiency_by_pt"]["Top"]["500+"])
            print(test, options, "4-5 jets:", few and percent(few), "500+ GeV:", boosted, gaps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(ROWS))
    arguments = parser.parse_args()
    for name in arguments.models:
        card(arguments.folder, name)
    if "ttbar" in arguments.models:
        few_jets_and_large_jets(arguments.folder)
