"""The fast mode beside Delphes: python studies/fast_mode.py FOLDER OUT.png"""

from __future__ import annotations

import sys
from pathlib import Path

import mplhep
import numpy as np
from samples import sample

from pairton_hep.analysis.figures import new_figure, save, styled
from pairton_hep.inputs.events import gathered
from pairton_hep.inputs.labelled import open_labelled
from pairton_hep.options import InputOptions
from pairton_hep.simulation.fit import Observables, observables
from pairton_hep.simulation.response import Response, seen
from pairton_hep.topology import Topology

TTBAR = Topology.load("ttbar")
FAST = {"paper": "paper_fast_2", "atlas": "atlas_fast", "cms": "cms_fast"}
EDGES = {
    "W mass": np.linspace(30, 150, 41),
    "Top mass": np.linspace(80, 280, 41),
    "light jet mass / pT": np.linspace(0, 0.4, 41),
    "extra jets": np.arange(5) - 0.5,
}


def read(path: Path) -> Observables:
    with open_labelled(path, InputOptions(), TTBAR) as file:
        events = next(gathered(file.labelled_chunks(50_000), 150_000))
        return observables(seen(events, Response.of(file.description), 0), TTBAR)


def main(folder: Path, output: Path) -> None:
    with styled():
        figure = new_figure(len(FAST), len(EDGES))
        axes = figure.subplots(len(FAST), len(EDGES))
        for row, (detector, name) in zip(axes, FAST.items(), strict=True):
            fast, full = read(sample(folder, name)), read(sample(folder, f"{detector}_test"))
            for ax, (quantity, edges) in zip(row, EDGES.items(), strict=True):
                for label, values, style in (("Fast", fast, "step"), ("Delphes", full, "errorbar")):
                    counts, total = (
                        np.histogram(values[quantity][0], edges)[0],
                        len(values[quantity][0]),
                    )
                    mplhep.histplot(
                        counts / total,
                        edges,
                        yerr=counts**0.5 / total,
                        histtype=style,
                        label=label,
                        ax=ax,
                    )
                ax.set(xlabel=quantity, ylabel="Share")
                ax.legend(title=detector, title_fontsize=14)
    save(figure, output, overwrite=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
