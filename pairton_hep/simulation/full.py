"""One job of full simulation: Pythia 8 through Delphes."""

from __future__ import annotations

import re
from pathlib import Path

import awkward as ak
import numpy as np

from pairton_hep.errors import PairtonError
from pairton_hep.events import Events
from pairton_hep.io.ntuple import Ntuple
from pairton_hep.layout import Columns
from pairton_hep.simulation.setup import Setup
from pairton_hep.topology import Topology
from pairton_hep.truth import Particles, label_jets

_KEPT_BRANCHES = ("Jet", "Electron", "Muon", "MissingET")
_UNUSED_MODULES = ("GenJetFinder", "GenMissingET", "FatJetFinder", "ScalarHT")

# Writing every particle takes a fifth of the time. Labels need only the resonances, with all their
# copies, and their decay products, which have status 23 in Pythia 8.
_TRUTH = """
module PdgCodeFilter PairtonResonances {{
  set InputArray Delphes/allParticles
  set OutputArray particles
  set Invert true
  set PdgCode {{{resonances}}}
}}
module PdgCodeFilter PairtonProducts {{
  set InputArray Delphes/allParticles
  set OutputArray particles
  set Invert true
  set RequireStatus true
  set Status 23
  set PdgCode {{1 -1 2 -2 3 -3 4 -4 5 -5 21}}
}}
module Merger PairtonTruth {{
  add InputArray PairtonResonances/particles
  add InputArray PairtonProducts/particles
  set OutputArray particles
}}
"""


def run_delphes(setup: Setup, events: int, seed: int, folder: Path, *, truth: bool) -> Path:
    """Write a file in Delphes' own format, with jets, leptons and missing momentum."""
    for neighbour in setup.card.parent.glob("*.tcl"):  # cards 'source' files beside them
        (folder / neighbour.name).symlink_to(neighbour)
    (folder / "job.card").write_text(_card(setup, seed, truth))
    (folder / "job.cmnd").write_text(
        "\n".join([*setup.seeded(seed), f"Main:numberOfEvents = {events}\n"])
    )
    setup.installation.run("DelphesPythia8", "job.card", "job.cmnd", "job.root", folder=folder)
    return folder / "job.root"


def _card(setup: Setup, seed: int, truth: bool) -> str:
    text = setup.card.read_text(errors="replace")
    code = re.sub(r"(?m)^\s*#.*", "", text)
    path = re.search(r"set\s+ExecutionPath\s+\{([^}]*)\}", code)
    branches = {m[2]: m[0] for m in re.finditer(r"add\s+Branch\s+(\S+)\s+(\S+)\s+\S+", code)}
    if not path or "Jet" not in branches:
        raise PairtonError(f"{setup.card} must set an ExecutionPath and write a branch called Jet")
    # A module that no other one reads from only costs time, once its branch is not written.
    inputs = re.sub(r"add\s+Branch.*", "", code)
    unused = ["TreeWriter", *(name for name in _UNUSED_MODULES if f"{name}/" not in inputs)]
    modules = [name for name in path[1].split() if name not in unused]
    written = [branches[name] for name in _KEPT_BRANCHES if name in branches]
    if truth:
        codes = {sign * r.pdg_id for r in setup.topology.resonances.values() for sign in (1, -1)}
        if setup.topology.leptons:  # one that never radiates is final, and loses status 23
            codes |= {sign * code for code in (11, 12, 13, 14) for sign in (1, -1)}
        text += _TRUTH.format(resonances=" ".join(map(str, sorted(codes))))
        modules += ["PairtonResonances", "PairtonProducts", "PairtonTruth"]
        written.append("add Branch PairtonTruth/particles Particle GenParticle")
    return "\n".join(
        [
            text,
            f"module FastJetFinder FastJetFinder {{ set ParameterR {setup.radius} }}",
            f"set RandomSeed {seed}",
            f"set ExecutionPath {{{' '.join(modules)} PairtonWriter}}",
            "module TreeWriter PairtonWriter {",
            *written,
            "}\n",
        ]
    )


def read_labelled(path: Path, topology: Topology) -> Events:
    """The events of a file that `run_delphes` wrote with truth."""
    with Ntuple(path, "Delphes", Columns(jets="Jet"), topology) as ntuple:
        events = ntuple.layout.read(ntuple.fetch)
        counts = ak.to_numpy(ak.num(ntuple.fetch("Particle.PID")))
        flat = {
            name: ak.to_numpy(ak.flatten(ntuple.fetch(name)))
            for name in (
                "Jet.Flavor",
                *(f"Particle.{n}" for n in ("fUniqueID", "PID", "M1", "Eta", "Phi")),
            )
        }
    # The mother indices count all particles, as does the unique ID (from 1). Mend them.
    owner = np.repeat(np.arange(len(counts)), counts)
    identity = (owner << 32) + flat["Particle.fUniqueID"] - 1
    wanted = (owner << 32) + flat["Particle.M1"]
    order = np.argsort(identity)
    found = order[np.minimum(np.searchsorted(identity, wanted, sorter=order), len(order) - 1)]
    mother = np.where(identity[found] == wanted, found - (np.cumsum(counts) - counts)[owner], -1)
    record = Particles(
        counts, flat["Particle.PID"], mother, flat["Particle.Eta"], flat["Particle.Phi"]
    )
    return events.with_jets(label=label_jets(events, record, topology), flavor=flat["Jet.Flavor"])
