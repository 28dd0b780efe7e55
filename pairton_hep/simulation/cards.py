"""Read a Delphes card, and adapt it to write only what a labelled sample needs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pairton_hep.common.errors import PairtonError
from pairton_hep.topology import Topology

KEPT_BRANCHES = ("Jet", "Electron", "Muon", "MuonTight", "MissingET")
BEAM_STATUS = 4
LARGE_JETS = "FatJet"

# Writing every particle takes a fifth of the time. Labels need only the resonances, with all their
# copies, and their decay products, which have status 23 in Pythia 8. The beams mark where the
# particles' numbering starts.
_FILTER = """
module PdgCodeFilter {name} {{
  set InputArray Delphes/allParticles
  set OutputArray particles
  set Invert true
  set RequireStatus {require}
  set Status {status}
  set PdgCode {{{codes}}}
}}
module Merger PairtonTruth {{ add InputArray {name}/particles; set OutputArray particles }}
"""
_LARGE_JET_FINDER = """
module FastJetFinder PairtonLargeJets {{
  set InputArray {particles}
  set OutputArray jets
  set JetAlgorithm 6
  set ParameterR 0.8
  set JetPTMin 200.0
  set ComputeNsubjettiness 1
  set Beta 1.0
  set AxisMode 4
  set ComputeSoftDrop 1
  set BetaSoftDrop 0.0
  set SymmetryCutSoftDrop 0.1
  set R0SoftDrop 0.8
}}
"""


@dataclass(frozen=True)
class Card:
    path: Path

    @cached_property
    def _code(self) -> str:
        return re.sub(r"(?m)^\s*#.*", "", self.path.read_text(errors="replace"))

    @cached_property
    def _modules(self) -> dict[str, tuple[str, str]]:
        """Each module's class and text, by its name."""
        parts = re.split(r"(?m)^\s*module\s+(\S+)\s+(\w+)", self._code)[1:]
        return {name: (kind, text) for kind, name, text in zip(*[iter(parts)] * 3, strict=True)}

    @cached_property
    def _branches(self) -> dict[str, re.Match[str]]:
        return {m[2]: m for m in re.finditer(r"add\s+Branch\s+(\S+)\s+(\S+)\s+\S+", self._code)}

    def _input_of(self, module: str, output: str = "") -> str:
        """The array that a module reads. One with several lists each beside its output."""
        text = self._modules.get(module, ("", ""))[1]
        found = re.search(rf"InputArray\s+(\S+)[ \t]+{output}\b", text) if output else None
        found = found or re.search(r"\b(?:Jet)?InputArray\s+(\S+)", text)
        return found[1] if found else ""

    @cached_property
    def jet_finder(self) -> str:
        """The module that clusters the branch ``Jet``, found by following the arrays back."""
        array = self._branches["Jet"][1] if "Jet" in self._branches else ""
        for _ in self._modules:
            module, _, output = array.partition("/")
            if self._modules.get(module, ("", ""))[0] == "FastJetFinder":
                return module
            array = self._input_of(module, output)
        raise PairtonError(f"{self.path} must write a branch Jet that comes from a FastJetFinder")

    @property
    def radius(self) -> float:
        found = re.search(r"set\s+ParameterR\s+([\d.]+)", self._modules[self.jet_finder][1])
        return float(found[1]) if found else 0.5  # Delphes' default

    def _pile_up_settings(self) -> list[str]:
        """Jobs run in a folder of their own, so a relative path must be made absolute."""
        settings = []
        for name, (_, text) in self._modules.items():
            if name in self._path and (found := re.search(r"set\s+PileUpFile\s+(\S+)", text)):
                given = found[1].strip('"')
                places = [Path(given).resolve(), self.path.parent / given]
                if not (file := next(filter(Path.is_file, places), None)):
                    raise PairtonError(
                        f"{self.path} needs the pile-up file {given}; "
                        "put it here or beside the card"
                    )
                settings.append(f"module PileUpMerger {name} {{ set PileUpFile {{{file}}} }}")
        return settings

    @cached_property
    def _path(self) -> list[str]:
        if not (found := re.search(r"set\s+ExecutionPath\s+\{([^}]*)\}", self._code)):
            raise PairtonError(f"{self.path} must set an ExecutionPath")
        return found[1].split()

    def _needed_modules(self, written: list[str]) -> list[str]:
        """Jet finders take most of the time, and are left out if nothing reads their jets."""
        readers = "".join([re.sub(r"add\s+Branch.*", "", self._code), *written])

        def is_needed(name: str) -> bool:
            kind = self._modules.get(name, ("", ""))[0]
            return kind != "TreeWriter" and (kind != "FastJetFinder" or f"{name}/" in readers)

        return list(filter(is_needed, self._path))

    def for_job(self, radius: float, seed: int, truth: Topology | None, *, large_jets: bool) -> str:
        """The card's text with one job's settings. `truth` asks for the particles of its labels."""
        kept = KEPT_BRANCHES + (LARGE_JETS,) * large_jets
        written = [self._branches[name][0] for name in kept if name in self._branches]
        modules, text = self._needed_modules(written), [self._code, *self._pile_up_settings()]
        if large_jets and LARGE_JETS not in self._branches:
            text.append(_LARGE_JET_FINDER.format(particles=self._input_of(self.jet_finder)))
            modules.append("PairtonLargeJets")
            written.append(f"add Branch PairtonLargeJets/jets {LARGE_JETS} Jet")
        if truth:
            filters = _truth_filters(truth)
            text += filters.values()
            modules += [*filters, "PairtonTruth"]
            written.append("add Branch PairtonTruth/particles Particle GenParticle")
        return "\n".join(
            [
                *text,
                f"module FastJetFinder {self.jet_finder} {{ set ParameterR {radius} }}",
                f"set RandomSeed {seed}",
                f"set ExecutionPath {{{' '.join(modules)} PairtonWriter}}",
                "module TreeWriter PairtonWriter {",
                *written,
                "}\n",
            ]
        )


def _truth_filters(topology: Topology) -> dict[str, str]:
    resonances = {resonance.pdg_id for resonance in topology.resonances.values()}
    if topology.leptons:  # one that never radiates is final, and loses status 23
        resonances |= {11, 12, 13, 14}
    wanted = {
        "PairtonBeams": (BEAM_STATUS, {11, 13, 2212}),
        "PairtonResonances": (0, resonances),
        "PairtonProducts": (23, {1, 2, 3, 4, 5, 21}),
    }
    return {
        name: _FILTER.format(
            name=name,
            require="true" if status else "false",
            status=status,
            codes=" ".join(f"{code} {-code}" for code in sorted(codes)),
        )
        for name, (status, codes) in wanted.items()
    }
