"""What to simulate, and one job's share of it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pairton_hep.common.errors import PairtonError, listing
from pairton_hep.inputs.events import Events
from pairton_hep.inputs.truth import Quarks
from pairton_hep.simulation.cards import Card
from pairton_hep.simulation.installation import Installation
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
    "cms04": ("delphes_card_CMS.tcl", 0.4, _DAMPED),
    "atlas": ("delphes_card_ATLAS.tcl", 0.6, ()),
    "cms": ("delphes_card_CMS.tcl", 0.5, ()),
}
"""Name to stock card, jet radius and shower settings."""
_DECAY_SETTING = re.compile(r"\s*\d+:(on|off)", re.IGNORECASE)


@dataclass(frozen=True)
class Setup:
    installation: Installation
    topology: Topology
    card: Card
    radius: float
    """Of the jets. It replaces the card's own."""
    settings: tuple[str, ...]
    lhe: Path | None = None
    all_events: bool = False
    """Keep the events that have too few jets as well."""
    large_jets: bool = False

    @classmethod
    def of(
        cls,
        installation: Installation,
        topology: Topology,
        detector: str,
        process: tuple[str, ...] | None = None,
        extra: tuple[str, ...] = (),
        lhe: Path | None = None,
    ) -> Self:
        """`detector` is a name or a card. `process` replaces the topology's Pythia settings."""
        if detector in DETECTORS:
            name, radius, showers = DETECTORS[detector]
            card = Card(installation.prefix / "cards" / name)
        elif Path(detector).is_file():
            card = Card(Path(detector).resolve())
            radius, showers = card.radius, ()
        else:
            raise PairtonError(
                f"no detector {detector}; give a card or one of {listing(DETECTORS)}"
            )
        for setting in extra:
            if re.match(r"\s*Beams:LHEF\s*=", setting, re.IGNORECASE):
                lhe = Path(setting.partition("=")[2].strip())
        extra = tuple(s for s in extra if not re.match(r"\s*Beams:LHEF\s*=", s, re.IGNORECASE))
        process = topology.pythia if process is None else process
        if lhe:  # the file has the process, the masses and the scale at which showers start
            process, showers = tuple(filter(_DECAY_SETTING.match, process)), ()
        elif not process and not extra:
            raise PairtonError(
                f"{topology.name} has no 'pythia' key to say what to generate; add it"
            )
        common = ("Beams:eCM = 13000.", "Check:event = off", "Next:numberCount = 0")
        return cls(installation, topology, card, radius, (*common, *process, *showers, *extra), lhe)


@dataclass(frozen=True)
class Job:
    events: int
    seed: int
    settings: tuple[str, ...]
    """All of Pythia's."""
    folder: Path
    """A scratch folder, in which the programs run."""


@dataclass(frozen=True)
class Generated:
    """A job's events, each with a ``weight`` column, and what is needed to normalise them."""

    events: Events
    cross_section: float
    """In pb."""
    sum_of_weights: float
    """Of all collisions, also those that were not kept."""
    collisions: int
    quarks: Quarks | None = None
