"""The fast mode's detector: what hadronisation, soft activity and Delphes do to a parton jet."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pairton_hep.common.settings import Settings
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.leptons import with_changed_jets
from pairton_hep.inputs.weights import has_parton_jets
from pairton_hep.simulation.tagging import TagRates, flavor_class

JET_PT_MIN = 20.0  # as in Delphes' cards
SHIPPED = Path(__file__).parent / "responses"
_SOFT_JETS = 2
_LEPTON_RESOLUTION, _LEPTON_EFFICIENCY = 0.02, 0.9
_SOFT_MET = 10.0  # GeV in each direction, on top of what the jets' errors add


class Smearing(Settings):
    """Free parameters, with the values from which a fit starts. L is log(pT / 60 GeV)."""

    scale: float = 1.0
    scale_slope: float = 0.0
    """Per unit of L."""
    scale_curve: float = 0.0
    """Per unit of L squared."""
    scale_eta: float = 0.0
    """Per unit of eta squared, in the central region."""
    scale_radiated: float = 0.0
    """Added for jets that are not from a decay; most are gluons, which spread wider."""
    scale_radiated_slope: float = 0.0
    scale_wide: float = 0.0
    """Per unit of the parton jet's mass / pT."""
    scale_heavy: float = 0.0
    """Per standard deviation of the draw that sets the mass."""
    scale_b: float = 0.0
    neutrino_b: float = 0.5
    """The largest share of a b-jet that a neutrino takes."""
    neutrino_c: float = 0.15
    stochastic: float = 0.7
    constant: float = 0.06
    resolution_eta: float = 0.0
    underlying: float = 1.5
    """Mean GeV that soft activity adds."""
    angle: float = 0.03
    angle_slope: float = -0.7
    mass_kept: float = 0.8
    """This and the next ones make mass / pT."""
    mass_kept_slope: float = 0.0
    mass_added: float = 0.1
    """In quadrature."""
    mass_slope: float = -0.3
    mass_b: float = 0.0
    mass_radiated: float = 0.15
    mass_spread: float = 0.025
    mass_spread_slope: float = -0.3
    soft_pt: float = 6.0
    """Slope in GeV of the spectrum of jets from other parton interactions."""


class Response(Settings):
    smearing: Smearing
    tags: TagRates

    @classmethod
    def shipped(cls, detector: str) -> Self:
        return cls.model_validate_json((SHIPPED / f"{detector}.json").read_text())

    @classmethod
    def of(cls, description: dict[str, Any]) -> Self | None:
        """The response that a file of the fast mode carries in its description."""
        return cls.parse(description["response"]) if has_parton_jets(description) else None

    def apply(self, partons: Events, rng: np.random.Generator) -> Events:
        """Draw what the detector sees. Every call gives a new draw."""
        events = smear(partons, self.smearing, rng)
        return events.with_jets(btag=rng.random(len(events.owner)) < self.tags.of(events))


def seen(events: Events, response: Response | None, seed: int) -> Events:
    """Events as the detector saw them, whether they come from the full or the fast mode."""
    return response.apply(events, np.random.default_rng(seed)) if response else events


def smear(partons: Events, p: Smearing, rng: np.random.Generator) -> Events:
    """All but the tags. The numbers drawn do not depend on `p`, which keeps a fit smooth."""
    events = _with_soft_jets(partons, p.soft_pt, rng)
    pt, eta, phi, mass = (events.jets[name] for name in ("pt", "eta", "phi", "mass"))
    normal = rng.standard_normal((4, len(pt)), np.float32)
    heavy = flavor_class(events)
    log_pt, eta2 = np.clip(np.log(pt / 60), -2, 2), np.minimum(eta**2, 2.5**2)
    radiated, wide = events.jets["label"] == 0, np.maximum(mass, 0) / pt

    scale = p.scale + p.scale_slope * log_pt + p.scale_curve * log_pt**2 + p.scale_eta * eta2
    scale += (p.scale_radiated + p.scale_radiated_slope * log_pt) * radiated
    scale += p.scale_b * (heavy == 2) + p.scale_wide * (wide - 0.08) + p.scale_heavy * normal[1]
    scale *= 1 - np.array([0, p.neutrino_c, p.neutrino_b])[heavy] * rng.random(len(pt)) ** 5
    width = np.sqrt(p.stochastic**2 / pt + p.constant**2) * (1 + p.resolution_eta * eta2)
    ratio = scale * np.exp(width * normal[0])
    soft = abs(p.underlying) * rng.standard_exponential(len(pt), np.float32)
    added = p.mass_slope * log_pt + p.mass_b * (heavy == 2) + p.mass_radiated * radiated
    kept = (p.mass_kept + p.mass_kept_slope * log_pt) * wide
    wide = np.hypot(kept, p.mass_added * np.exp(added))
    wide += p.mass_spread * np.exp(p.mass_spread_slope * log_pt) * normal[1]
    angle = p.angle * np.exp(p.angle_slope * log_pt)
    jets = {
        "pt": pt * ratio + soft,
        "eta": eta + angle * normal[2],
        "phi": (phi + angle * normal[3] + np.pi) % (2 * np.pi) - np.pi,
        "mass": (pt * ratio + soft) * np.maximum(wide, 0),
    }
    if "lepton_pt" in events.columns:
        events = with_changed_jets(_with_smeared_leptons(events, rng), jets["pt"] - pt)
    events = events.with_jets(**{name: values.astype(np.float32) for name, values in jets.items()})
    return events.keep_jets(jets["pt"] > JET_PT_MIN)


def _with_soft_jets(events: Events, slope: float, rng: np.random.Generator) -> Events:
    size = _SOFT_JETS * len(events)
    pt = 1 + abs(slope) * rng.standard_exponential(size)
    soft = {"pt": pt, "eta": rng.normal(0, 2.2, size), "phi": rng.uniform(-np.pi, np.pi, size)}
    soft["mass"] = 0.12 * pt
    return with_extra_jets(events, np.full(len(events), _SOFT_JETS), soft)


def with_extra_jets(events: Events, counts: Array, extra: dict[str, Array]) -> Events:
    """Add so many unmatched, untagged light jets to the end of each event."""
    ends = np.repeat(events.starts + events.counts, counts)
    extra = extra | {"mask": np.array(True)}
    jets = {name: np.insert(v, ends, extra.get(name, 0)) for name, v in events.jets.items()}
    return replace(events, counts=events.counts + counts, jets=jets)


def _with_smeared_leptons(events: Events, rng: np.random.Generator) -> Events:
    columns, n = dict(events.columns), len(events)
    columns["lepton_pt"] = columns["lepton_pt"] * (1 + _LEPTON_RESOLUTION * rng.standard_normal(n))
    columns["n_leptons"] = columns["n_leptons"] * (rng.random(n) < _LEPTON_EFFICIENCY)
    if "met_pt" in columns:  # as a complex number
        met = columns["met_pt"] * np.exp(1j * columns["met_phi"])
        met += _SOFT_MET * (rng.standard_normal(n) + 1j * rng.standard_normal(n))
        columns |= {"met_pt": np.abs(met), "met_phi": np.angle(met)}
    return replace(events, columns=columns)
