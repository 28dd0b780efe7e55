"""What to simulate, and the programs that do it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pairton_hep.errors import PairtonError, listing
from pairton_hep.topology import Topology

# The damped showers bring leading-order jet multiplicities near those of the paper's NLO sample.
_DAMPED = (
    "SpaceShower:pTmaxMatch = 2",
    "SpaceShower:pTdampMatch = 3",
    "SpaceShower:alphaSvalue = 0.127",
    "TimeShower:alphaSvalue = 0.127",
)
DETECTORS: dict[str, tuple[str, float, tuple[str, ...]]] = {
    "paper": ("delphes_card_ATLAS.tcl", 0.4, _DAMPED),
    "atlas": ("delphes_card_ATLAS.tcl", 0.6, ()),
    "cms": ("delphes_card_CMS.tcl", 0.5, ()),
}
"""Name to stock card, jet radius and shower settings."""


@dataclass(frozen=True)
class Installation:
    """A conda environment with Delphes, Pythia 8 and its Python module."""

    prefix: Path

    @classmethod
    def find(cls, prefix: Path | None = None) -> Self:
        program = shutil.which("DelphesPythia8", path=prefix / "bin" if prefix else None)
        if program is None:
            raise PairtonError(
                f"Delphes was not found{f' in {prefix}' if prefix else ''}; get it with "
                "'conda create -p DIR -c conda-forge delphes', then give --delphes DIR"
            )
        return cls(Path(program).resolve().parents[1])

    def run(self, program: str, *arguments: str | Path, folder: Path) -> None:
        """Run one of its programs as if the environment were active."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | {
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "PYTHIA8DATA": str(self.prefix / "share/Pythia8/xmldoc"),
            "OMP_NUM_THREADS": "1",
        }
        result = subprocess.run(
            [self.prefix / "bin" / program, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        # Delphes exits with 0 after Pythia has refused a setting or failed to start.
        refused = re.search(
            r"PYTHIA (Error: input string|Abort from Pythia::init).*(\n.*)?", result.stdout
        )
        if result.returncode or refused:
            cause = refused or re.search(r"ERROR.*|.*\S\s*\Z", result.stdout)
            raise PairtonError(f"{program} failed: {' '.join(cause[0].split()) if cause else ''}")


@dataclass(frozen=True)
class Setup:
    installation: Installation
    topology: Topology
    card: Path
    radius: float
    """Of the jets. It replaces the card's own."""
    settings: tuple[str, ...]

    @classmethod
    def of(
        cls,
        installation: Installation,
        topology: Topology,
        detector: str,
        process: tuple[str, ...] | None = None,
        extra: tuple[str, ...] = (),
    ) -> Self:
        """`detector` is a name or a card. `process` replaces the topology's Pythia settings."""
        process = topology.pythia if process is None else process
        if not process and not extra:
            raise PairtonError(
                f"{topology.name} has no 'pythia' key to say what to generate; add it"
            )
        common = ("Beams:eCM = 13000.", "Check:event = off", "Next:numberCount = 0", *process)
        if detector in DETECTORS:
            card, radius, showers = DETECTORS[detector]
            path = installation.prefix / "cards" / card
            return cls(installation, topology, path, radius, (*common, *showers, *extra))
        if not Path(detector).is_file():
            raise PairtonError(
                f"no detector {detector}; give a card or one of {listing(DETECTORS)}"
            )
        finder = r"module\s+FastJetFinder\s+FastJetFinder\s*\{[^}]*?^\s*set\s+ParameterR\s+([\d.]+)"
        if not (own := re.search(finder, Path(detector).read_text(errors="replace"), re.MULTILINE)):
            raise PairtonError(f"{detector} must have a module FastJetFinder that sets ParameterR")
        return cls(
            installation, topology, Path(detector).resolve(), float(own[1]), (*common, *extra)
        )

    def seeded(self, seed: int) -> tuple[str, ...]:
        return (*self.settings, "Random:setSeed = on", f"Random:seed = {seed}")
