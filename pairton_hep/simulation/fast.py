"""One job of fast simulation: labelled parton jets, for a `Response` to act on later."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from pairton_hep import leptons
from pairton_hep.events import KINEMATICS, Array, Events
from pairton_hep.selection import LEPTON_CLEARANCE
from pairton_hep.simulation.setup import Setup
from pairton_hep.truth import Particles, delta_r, label_jets

_LABEL_PT_MIN = 13.0  # a softer jet would not be seen, so it must not take a quark from another
_FLAVOR_RADIUS = 0.5  # as in Delphes' cards
_ISOLATION = 1.2


def run_showers(setup: Setup, events: int, seed: int, folder: Path) -> Events:
    job = {
        "settings": setup.seeded(seed),
        "events": events,
        "radius": setup.radius,
        "jets": len(setup.topology.slots),
    }
    (folder / "job.json").write_text(json.dumps(job))
    worker = Path(__file__).with_name("shower_worker.py")
    # -P keeps the worker's folder off the path, where our modules would shadow others.
    setup.installation.run("python", "-P", worker, "job.json", "job.npz", folder=folder)
    with np.load(folder / "job.npz") as output:
        jets, rows, counts = output["jets"].T, output["particles"].T, output["counts"].T

    columns = dict(zip((*KINEMATICS, "flavor"), jets, strict=True))
    partons = Events(counts[0], columns | {"btag": np.zeros(jets.shape[1], bool)})
    record = Particles(counts[1], rows[0].astype(int), rows[1].astype(int), rows[3], rows[4])
    if setup.topology.leptons:
        partons = _with_leptons(partons, record, rows[2])
    hard = partons.jets["pt"] > _LABEL_PT_MIN
    label = np.zeros(len(hard), np.int8)
    label[hard] = label_jets(partons.keep_jets(hard), record, setup.topology)
    partons = partons.with_jets(label=label, flavor=_flavor(partons, record))
    return partons.keep(partons.columns["n_leptons"] == 1) if setup.topology.leptons else partons


def _distances(partons: Events, record: Particles, chosen: Array) -> tuple[Array, Array, Array]:
    """Every pair of a chosen particle and a jet of its event: particle, jet and distance."""
    particle = np.flatnonzero(chosen)
    event = record.owner[particle]
    sizes = partons.counts[event]
    jet = np.arange(sizes.sum()) + np.repeat(
        partons.starts[event] - np.cumsum(sizes) + sizes, sizes
    )
    particle = np.repeat(particle, sizes)
    eta, phi = partons.jets["eta"][jet], partons.jets["phi"][jet]
    return particle, jet, delta_r(eta, phi, record.eta[particle], record.phi[particle])


def _flavor(partons: Events, record: Particles) -> Array:
    """Delphes' rule: the heaviest quark nearby, and none outside the tracker."""
    flavor, species = partons.jets["flavor"].copy(), np.abs(record.pdg_id)
    particle, jet, distance = _distances(partons, record, np.isin(species, (4, 5)))
    near = distance < _FLAVOR_RADIUS
    np.maximum.at(flavor, jet[near], species[particle[near]])
    return flavor * (np.abs(partons.jets["eta"]) < 2.5)


def _with_leptons(partons: Events, record: Particles, pt: Array) -> Events:
    """Take the lepton out of the jets if it is isolated, and the neutrino as missing momentum."""
    species, columns = np.abs(record.pdg_id), {}
    charged = np.isin(species, (11, 13))
    for prefix, chosen in (("lepton", charged), ("met", np.isin(species, (12, 14)))):
        for name, values in (("pt", pt), ("eta", record.eta), ("phi", record.phi)):
            columns[f"{prefix}_{name}"] = np.bincount(
                record.owner[chosen], values[chosen], len(partons)
            )
    del columns["met_eta"]
    particle, jet, distance = _distances(partons, record, charged)
    own = distance < LEPTON_CLEARANCE
    crowded = own & (partons.jets["pt"][jet] > _ISOLATION * pt[particle])
    good = (columns["lepton_pt"] > leptons.PT_MIN) & (
        np.abs(columns["lepton_eta"]) < leptons.ETA_MAX
    )
    good[record.owner[particle[crowded]]] = False
    keep = np.ones(len(partons.owner), bool)
    keep[jet[own]] = False
    kept = partons.keep_jets(keep)
    return Events(kept.counts, kept.jets, columns | {"n_leptons": good.astype(int)})
