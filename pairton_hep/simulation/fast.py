"""One job of fast simulation: labelled parton jets, for a `Response` to act on later."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairton_hep.inputs import leptons
from pairton_hep.inputs.events import KINEMATICS, Array, Events, pairs_within
from pairton_hep.inputs.truth import Particles, Quarks, label_jets
from pairton_hep.simulation.setup import Generated, Job, Setup

_LABEL_PT_MIN = 13.0  # a softer jet would not be seen, so it must not take a quark from another
_USEFUL_PT_MIN = 18.0  # a softer jet seldom fluctuates up to the selection
_FLAVOR_RADIUS = 0.5  # as in Delphes' cards
_ISOLATION = 1.2


def generate(setup: Setup, job: Job) -> Generated:
    request = {
        "settings": job.settings,
        "events": job.events,
        "radius": setup.radius,
        "jets": 1 if setup.all_events else len(setup.topology.slots),
        "softest": _USEFUL_PT_MIN,
    }
    (job.folder / "job.json").write_text(json.dumps(request))
    worker = Path(__file__).with_name("shower_worker.py")
    # -P keeps the worker's folder off the path, where our modules would shadow others.
    setup.installation.run("python", "-P", worker, "job.json", "job.npz", folder=job.folder)
    with np.load(job.folder / "job.npz") as output:
        jets, rows, counts = output["jets"].T, output["particles"].T, output["counts"].T
        weights, (cross_section, sum_of_weights, collisions) = output["weights"], output["totals"]

    columns = dict(zip((*KINEMATICS, "flavor"), jets, strict=True))
    partons = Events(counts[0], columns | {"btag": np.zeros(jets.shape[1], bool)})
    record = Particles(counts[1], rows[0].astype(int), rows[1].astype(int), rows[3], rows[4])
    if setup.topology.leptons:
        partons = _with_leptons(partons, record, rows[2])
    hard = partons.jets["pt"] > _LABEL_PT_MIN
    label = np.zeros(len(hard), np.int8)
    label[hard] = label_jets(partons.keep_jets(hard), Quarks.of(record, setup.topology))
    partons = partons.with_jets(label=label, flavor=_flavor(partons, record))
    partons = replace(partons, columns=partons.columns | {"weight": weights})
    if setup.topology.leptons:
        partons = partons.keep(partons.columns["n_leptons"] == 1)
    return Generated(partons, float(cross_section), float(sum_of_weights), int(collisions))


def _near(partons: Events, record: Particles, chosen: Array, radius: float) -> tuple[Array, Array]:
    """Each jet and chosen particle that are within `radius` of each other."""
    particles = Events(record.counts, {"eta": record.eta, "phi": record.phi}).keep_jets(chosen)
    jet, particle = pairs_within(partons, particles, radius)
    return jet, np.flatnonzero(chosen)[particle]


def _flavor(partons: Events, record: Particles) -> Array:
    """Delphes' rule: the heaviest quark nearby, and none outside the tracker."""
    flavor, species = partons.jets["flavor"].copy(), np.abs(record.pdg_id)
    jet, particle = _near(partons, record, np.isin(species, (4, 5)), _FLAVOR_RADIUS)
    np.maximum.at(flavor, jet, species[particle])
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
    jet, particle = _near(partons, record, charged, leptons.CLEARANCE)
    crowded = partons.jets["pt"][jet] > _ISOLATION * pt[particle]
    good = (columns["lepton_pt"] > leptons.PT_MIN) & (
        np.abs(columns["lepton_eta"]) < leptons.ETA_MAX
    )
    good[record.owner[particle[crowded]]] = False
    keep = np.ones(len(partons.owner), bool)
    keep[jet] = False
    kept = partons.keep_jets(keep)
    return Events(kept.counts, kept.jets, columns | {"n_leptons": good.astype(int)})
