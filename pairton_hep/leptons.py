"""The one electron or muon of an event, and its neutrino."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import awkward as ak
import numpy as np
import vector

from pairton_hep.errors import PairtonError
from pairton_hep.events import Array

PT_MIN = 25.0
ETA_MAX = 2.5

# NanoAOD lists every lepton candidate, most of them inside jets. Delphes has cut on its own.
QUALITY_CUTS: dict[str, Callable[[ak.Array], ak.Array]] = {
    "cutBased": lambda level: level >= 3,
    "tightId": lambda passed: passed != 0,
}
_MUON_ISOLATION = ("pfRelIso04_all", 0.15)


def lepton_columns(
    collections: Sequence[Callable[[str], ak.Array | None]], length: int, scale: float
) -> dict[str, Array]:
    """``n_leptons``, and ``lepton_pt``, ``_eta`` and ``_phi`` where that number is one."""
    number = np.zeros(length, np.int64)
    columns = {name: np.zeros(length) for name in ("pt", "eta", "phi")}
    for field in collections:
        leptons = ak.zip({name: field(name) for name in columns})
        if len(leptons) != length:
            raise PairtonError("the leptons and the jets must be of the same events")
        good = (leptons.pt * scale > PT_MIN) & (abs(leptons.eta) < ETA_MAX)
        for name, passes in QUALITY_CUTS.items():
            if (values := field(name)) is not None:
                good = good & passes(values)
        if field("tightId") is not None and (values := field(_MUON_ISOLATION[0])) is not None:
            good = good & (values < _MUON_ISOLATION[1])
        leptons = ak.singletons(leptons.mask[good]) if leptons.ndim == 1 else leptons[good]
        leptons = ak.drop_none(ak.fill_none(leptons, [], axis=0), axis=1)
        counts = ak.to_numpy(ak.num(leptons))
        number += counts
        for name, values in columns.items():
            values[np.repeat(np.arange(length), counts)] = ak.to_numpy(ak.flatten(leptons[name]))
    columns["pt"] *= scale
    return {"n_leptons": number} | {f"lepton_{name}": values for name, values in columns.items()}


def solve_neutrino(
    lepton: vector.MomentumNumpy4D, met_pt: Array, met_phi: Array, mass: float
) -> vector.MomentumNumpy4D:
    """The neutrino that makes a parent of this mass with a massless lepton.

    Of the two solutions for pz, this is the one nearer zero. Where the transverse mass is too large
    for there to be any, it is their common real part.
    """
    met_pt = np.maximum(met_pt, 1e-3)
    mu = mass**2 / 2 + lepton.pt * met_pt * np.cos(lepton.phi - met_phi)
    root = lepton.E * np.sqrt(np.maximum(mu**2 - (lepton.pt * met_pt) ** 2, 0))
    pz = (mu * lepton.pz - np.copysign(root, mu * lepton.pz)) / lepton.pt**2
    eta = np.arcsinh(pz / met_pt)
    return vector.array({"pt": met_pt, "eta": eta, "phi": met_phi, "mass": np.zeros_like(eta)})
