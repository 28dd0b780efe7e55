"""One job of full simulation: Pythia 8 through Delphes."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.columns import Lists, per_event
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.labels import read_particles
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.inputs.truth import Particles, Quarks, label_jets
from pairton_hep.options import InputOptions
from pairton_hep.simulation import cards
from pairton_hep.simulation.setup import Generated, Job, Setup

_JET_FIELDS = {"flavor": "Flavor", "nCharged": "NCharged", "nNeutrals": "NNeutrals"}
_CROSS_SECTION = re.compile(r"\|\s*sum\s*\|[\d\s]+\|\s*(\S+)")  # in Pythia's closing table, in mb


def run_delphes(setup: Setup, job: Job, *, truth: bool) -> tuple[Path, float]:
    """Write a file in Delphes' own format; return it, and the cross-section in pb."""
    for neighbour in setup.card.path.parent.iterdir():  # cards 'source' files beside them
        if not neighbour.name.startswith("job."):
            (job.folder / neighbour.name).symlink_to(neighbour)
    labelled = setup.topology if truth else None
    card = setup.card.for_job(setup.radius, job.seed, labelled, large_jets=setup.large_jets)
    (job.folder / "job.card").write_text(card)
    settings = [
        *job.settings,
        f"Main:numberOfEvents = {job.events}",
        "Main:timesAllowErrors = 100\n",
    ]
    (job.folder / "job.cmnd").write_text("\n".join(settings))
    printed = setup.installation.run(
        "DelphesPythia8", "job.card", "job.cmnd", "job.root", folder=job.folder
    )
    if not (cross_section := _CROSS_SECTION.search(printed)):
        raise PairtonError("Pythia generated no events; check the process")
    return job.folder / "job.root", 1e9 * float(cross_section[1])


def generate(setup: Setup, job: Job) -> Generated:
    path, cross_section = run_delphes(setup, job, truth=True)
    large = cards.LARGE_JETS if setup.large_jets else None
    options = InputOptions(tree="Delphes", jets="Jet", fatjets=large, default_cuts=False)
    with Ntuple(path, options, setup.topology) as ntuple:
        fetch = ntuple.tree.fetch
        events = ntuple.reader.read(fetch)
        own = {
            name: Lists.of(fetch(f"Jet.{leaf}"), leaf).values for name, leaf in _JET_FIELDS.items()
        }
        family = ntuple.reader.names.family
        columns = {
            k: v for k, v in {**family.record, **family.record_momenta}.items() if k != "daughter"
        }
        particles = read_particles(fetch, columns)
        numbers = Lists.of(fetch("Particle.fUniqueID"), "fUniqueID").values
        weights = per_event(fetch("Event.Weight"), len(events), "Event.Weight")
    quarks = Quarks.of(_with_mended_mothers(particles, numbers), setup.topology)
    events = events.with_jets(label=label_jets(events, quarks), **own)
    events = replace(events, columns=events.columns | {"weight": weights})
    return Generated(events, cross_section, float(weights.sum()), len(events), quarks)


def _with_mended_mothers(particles: Particles, numbers: Array) -> Particles:
    """Mother indices count all particles, of which only some were written.

    The unique `numbers` count all too, but from that of the first beam particle. That is not 1
    when Delphes has first made objects of a Les Houches file's particles.
    """
    events = Events(particles.counts, {})
    first = np.full(len(events), np.iinfo(np.int64).max)
    np.minimum.at(first, events.owner, numbers)
    identity = (events.owner << 32) + numbers - first[events.owner]
    wanted = (events.owner << 32) + particles.mother
    order = np.argsort(identity)
    found = order[np.minimum(np.searchsorted(identity, wanted, sorter=order), len(order) - 1)]
    return replace(
        particles,
        mother=np.where(identity[found] == wanted, found - events.starts[events.owner], -1),
    )
