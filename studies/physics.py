"""Does the top peak follow the top mass, and is QCD sculpted? python studies/physics.py FOLDER

The samples are from the fast mode, with the paper's detector and selection.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from samples import TOP_MASSES, sample

from pairton_hep import Pairton
from pairton_hep.evaluation.chi2 import ChiSquared
from pairton_hep.evaluation.outcomes import EVENT, Outcome, judge, selected_events
from pairton_hep.inputs.events import Array, Events

WINDOW = (140, 185)


def at_random(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Tagged jets for the b-quarks, and any others for the W bosons."""
    order = (inputs[4] + 0.5 * torch.rand_like(inputs[4])).argsort(0, descending=True)
    return order[[0, 2, 3, 1, 4, 5]].T, torch.zeros(inputs.shape[2], 5)


def peak(masses: Array) -> float:
    """The point that is the mean of the masses within 25 GeV of it."""
    centre = 162.0
    for _ in range(50):
        centre = masses[np.abs(masses - centre) < 25].mean()
    return float(centre)


def main(folder: Path) -> None:
    pairton = Pairton.load(device="cpu")
    samples = {
        name: Events.concatenate(
            list(selected_events(pairton, [sample(folder, name)], None, 2, lambda n: None))
        )
        for name in (*(f"mass_{mass}" for mass in TOP_MASSES), "qcd")
    }
    baseline = ChiSquared.calibrated(pairton.model.network, samples["mass_172.5"])
    print(f"{len(samples['mass_172.5']):,} top pairs and {len(samples['qcd']):,} QCD events\n")
    print("| Method | Events | Peaks, GeV | Slope | QCD in the window | QCD kept |")
    print("|---|---|---|--:|--:|--:|")
    for method, assign in (("Pairton", None), ("χ²", baseline), ("Random", at_random)):
        judged: list[dict[str, Outcome]] = [
            judge(events, pairton.reconstruct(events, assign), pairton.topology)
            for events in samples.values()
        ]
        nominal = judged[TOP_MASSES.index(172.5)][EVENT]
        cuts = {"all": 0.0}
        if assign is not at_random:
            cuts["half of the right ones"] = float(np.median(nominal.prob[nominal.right]))
        for name, cut in cuts.items():
            *tops, qcd = (
                outcome["Top"].mass[outcome[EVENT].prob[:, 0] >= cut] for outcome in judged
            )
            peaks = [peak(masses) for masses in tops]
            inside = np.mean((qcd > WINDOW[0]) & (qcd < WINDOW[1]))
            cells = [
                method,
                name,
                " / ".join(f"{p:.1f}" for p in peaks),
                f"{np.polyfit(TOP_MASSES, peaks, 1)[0]:.2f}",
            ]
            print(
                "|",
                " | ".join([*cells, f"{inside:.0%}", f"{len(qcd) / len(samples['qcd']):.1%}"]),
                "|",
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
