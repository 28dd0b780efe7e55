"""Does the peak follow the top mass, and is QCD sculpted? python studies/physics.py FOLDER OUT.png

Each sample's surest fifth is used: the events with the highest probability. Top pairs need two
b-tags. QCD events need none, because the sample is small.
"""

from __future__ import annotations

import sys
from pathlib import Path

import mplhep
import numpy as np
from samples import TOP_MASSES, sample

from pairton_hep import Pairton
from pairton_hep.analysis.figures import new_figure, save, styled
from pairton_hep.evaluation.outcomes import labelled_events
from pairton_hep.inputs.events import Array, Events
from pairton_hep.outputs.matching import RIGHT

MODELS = ("ttbar", "ttbar-anymass")
WINDOW = (150, 190)


def candidates(model: str, path: Path, tags: int, **options: bool) -> Array:
    pairton = Pairton.load(model, **options)
    events = Events.concatenate(list(labelled_events(pairton, [path], lambda events: None)))
    reco = pairton.reconstruct(events).to_awkward(None)
    tagged = np.bincount(events.owner, events.jets["btag"], len(events))
    return reco[(reco.prob > 0) & (tagged >= tags)]


def surest_masses(reco: Array) -> Array:
    return reco[reco.prob >= np.quantile(reco.prob.to_numpy(), 0.8)].top.mass.to_numpy().ravel()


def peak(masses: Array) -> float:
    """The point that is the mean of the masses within 15% of it."""
    centre = np.median(masses)
    for _ in range(50):
        centre = masses[np.abs(masses / centre - 1) < 0.15].mean()
    return float(centre)


def width(masses: Array) -> float:
    """Half the central 68% interval, over the median."""
    low, median, high = np.nanquantile(np.asarray(masses).ravel(), [0.16, 0.5, 0.84])
    return (high - low) / 2 / median


def main(folder: Path, output: Path) -> None:
    print("| Model | Peaks, GeV | Slope | QCD in the window | Width: one top | Fitted |")
    print("|---|---|--:|--:|--:|--:|")
    with styled():
        figure = new_figure(1, len(MODELS))
        for ax, model in zip(figure.subplots(1, len(MODELS)), MODELS, strict=True):
            masses = {
                f"$m_t$ = {m:g} GeV": surest_masses(
                    candidates(model, sample(folder, f"mass_{m}"), 2)
                )
                for m in TOP_MASSES
            }
            peaks = [peak(values) for values in masses.values()]
            qcd = masses["QCD"] = surest_masses(candidates(model, sample(folder, "qcd"), 0))
            for label, values in masses.items():
                counts = np.histogram(
                    values, 28, (80, 360), weights=np.full(len(values), 1 / len(values))
                )
                mplhep.histplot(counts, yerr=False, label=label, linewidth=2, ax=ax)
            ax.set(xlabel="Top candidate mass [GeV]", ylabel="Share")
            ax.legend(title=model)
            reco = candidates(model, sample(folder, "paper_test"), 2, fit=True, truth=True)
            right = reco[reco.match == RIGHT]
            cells = [
                f"`{model}`",
                " / ".join(f"{p:.1f}" for p in peaks),
                f"{np.polyfit(np.log(TOP_MASSES), np.log(peaks), 1)[0]:.2f}",
                f"{np.mean((qcd > WINDOW[0]) & (qcd < WINDOW[1])):.1%}",
                f"{width(right.top.mass):.1%}",
                f"{width(right.fitMass):.1%}",
            ]
            print("|", " | ".join(cells), "|", flush=True)
    save(figure, output, overwrite=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
