"""Mass plots of annotated files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import matplotlib.style
import mplhep
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from pairton_hep.analysis.histograms import mass_axis
from pairton_hep.errors import PairtonError
from pairton_hep.io.atomic import replacing
from pairton_hep.io.friend import check_belongs, find_friend, read_info
from pairton_hep.io.root import FRIEND_TREE, open_root, reading
from pairton_hep.topology import Topology

_STYLE = {
    "font.size": 15,
    "axes.labelsize": 16,
    "xtick.labelsize": 14,
    "ytick.labelsize": 14,
    "legend.fontsize": 13,
}


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise PairtonError(f"cannot tell the format of {path}; end its name in .png, .pdf or .svg")


@contextmanager
def drawing(path: Path, rows: int, columns: int) -> Iterator[Any]:
    """Yield a grid of axes in mplhep's style, and save it when the block completes."""
    check_format(path)
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        figure = Figure(figsize=(6.4 * columns, 5.2 * rows), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=100)


def literal(text: str) -> str:
    """A label that matplotlib will neither read as mathematics nor hide."""
    return text.replace("$", r"\$").replace("_", "\N{ZERO WIDTH SPACE}_", text.startswith("_"))


def mass_histograms(path: str | Path, min_prob: float) -> dict[str, hist.Hist]:
    """Each kind's masses, in the events whose probability is at least `min_prob`."""
    friend, source = find_friend(path)
    with open_root(friend) as file, reading(friend):
        info = read_info(file)
        if source is not None:
            check_belongs(info, source)
        topology = Topology.parse(info["topology"])
        kinds = dict.fromkeys(node.kind for node in topology.nodes if node.slots)
        histograms = {kind: hist.Hist(mass_axis(topology, kind)) for kind in kinds}
        for chunk in file[FRIEND_TREE].iterate(
            ["Reco_prob", *(f"Reco{k}_mass" for k in kinds)], step_size=500_000
        ):
            for kind, histogram in histograms.items():
                histogram.fill(
                    ak.flatten(chunk[f"Reco{kind}_mass"][chunk["Reco_prob"] >= min_prob])
                )
    return histograms


def plot_masses(
    samples: Mapping[str, Mapping[str, hist.Hist]], path: Path, *, density: bool
) -> None:
    """One panel for each kind, with the samples overlaid under their labels."""
    kinds = list(dict.fromkeys(kind for histograms in samples.values() for kind in histograms))
    with drawing(path, 1, len(kinds)) as axes:
        for ax, kind in zip(axes[0], kinds, strict=True):
            for number, (label, histograms) in enumerate(samples.items()):
                if kind in histograms:
                    shown = histograms[kind]
                    total = shown.sum() or 1
                    shown = shown[:: hist.rebin(2)] if _fewest(samples, kind) < 4_000 else shown
                    errors = shown.values() ** 0.5 / (total if density else 1)
                    values = shown.values() / (total if density else 1)
                    edges = shown.axes[0].edges
                    mplhep.histplot(
                        values,
                        edges,
                        yerr=errors,
                        ax=ax,
                        label=literal(label),
                        color=f"C{number}",
                        linewidth=2,
                    )
                    unit = f"{'Share' if density else 'Candidates'} / {edges[1] - edges[0]:g} GeV"
                    ax.set(xlabel=shown.axes[0].label, ylabel=unit, xlim=edges[[0, -1]])
            ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
            ax.legend(loc="upper right")


def _fewest(samples: Mapping[str, Mapping[str, hist.Hist]], kind: str) -> float:
    return min(histograms[kind].sum() for histograms in samples.values() if kind in histograms)
