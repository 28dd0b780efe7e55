"""Pythia showers and anti-kT jets of partons, for the fast mode.

This script runs in the Python that came with Delphes, which has pythia8 and NumPy but not this
package. Usage: python shower_worker.py JOB.json OUTPUT.npz
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pythia8

SETTINGS = (
    "PartonLevel:MPI = off",
    "PartonLevel:Remnants = off",
    "HadronLevel:all = off",
    "TimeShower:pTmin = 1.0",
    "SpaceShower:pTmin = 2.0",
    "TimeShower:QEDshowerByQ = off",
    "TimeShower:QEDshowerByOther = off",
    "SpaceShower:QEDshowerByQ = off",
)
JET_PT_MIN = 11.0


def record(event: Any, index: int, mother: int, rows: list[tuple[float, ...]]) -> None:
    """Append a particle and, if it is a resonance, all that it decays into."""
    particle, here = event[index], len(rows)
    rows.append((particle.id(), mother, particle.pT(), particle.eta(), particle.phi()))
    if particle.isResonance():
        for daughter in event[particle.iBotCopyId()].daughterList():
            record(event, daughter, here, rows)


def main(job: dict[str, Any], output: str) -> None:
    pythia = pythia8.Pythia("", False)
    for line in (*SETTINGS, *job["settings"]):
        if not pythia.readString(line):
            sys.exit(f"ERROR: Pythia does not understand '{line}'")
    if not pythia.init():
        sys.exit("ERROR: Pythia could not start with these settings")
    finder = pythia8.SlowJet(-1, job["radius"], JET_PT_MIN, 5.0, 2, 2)
    event = pythia.event

    jets, particles, counts, weights = [], [], [], []
    collisions, sum_of_weights = 0, 0.0
    for _ in range(job["events"]):
        if not pythia.next():
            continue
        weight = pythia.infoPython().weight()
        collisions, sum_of_weights = collisions + 1, sum_of_weights + weight
        finder.analyze(event)
        if finder.sizeJet() < job["jets"] or finder.pT(job["jets"] - 1) < job["softest"]:
            continue
        rows: list[tuple[float, ...]] = []
        for index in range(3, min(pythia.process.size(), event.size())):
            # What the incoming partons of any hard process make; there may be two processes.
            particle = event[index]
            if particle.statusAbs() in (22, 23) and event[particle.mother1()].statusAbs() == 21:
                record(event, index, -1, rows)
        for j in range(finder.sizeJet()):
            heavy = [q for i in finder.constituents(j) if (q := event[i].idAbs()) in (4, 5)]
            p = finder.p(j)
            jets.append((p.pT(), p.eta(), p.phi(), p.mCalc(), max(heavy, default=0)))
        particles += rows
        weights.append(weight)
        counts.append((finder.sizeJet(), len(rows)))
    np.savez(
        output,
        weights=np.array(weights),
        totals=np.array([1e9 * pythia.infoPython().sigmaGen(), sum_of_weights, collisions]),
        jets=np.array(jets, np.float32).reshape(-1, 5),
        particles=np.array(particles, np.float64).reshape(-1, 5),
        counts=np.array(counts, np.int64).reshape(-1, 2),
    )


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
