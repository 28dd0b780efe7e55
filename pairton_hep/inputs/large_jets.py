"""Read large-radius jets, with their soft-drop mass and N-subjettiness where the file has them."""

from __future__ import annotations

import awkward as ak
import numpy as np

from pairton_hep.common.errors import PairtonError
from pairton_hep.inputs.branch_names import BranchNames
from pairton_hep.inputs.columns import Fetch, per_object
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.objects import GEV, ObjectReader
from pairton_hep.options import InputOptions


class LargeJetReader:
    def __init__(self, names: BranchNames, options: InputOptions) -> None:
        collection = names.collection(options.fatjets or "", "fatjets")
        reader = ObjectReader(names, collection, options.unit, "large jet")
        self.reader = reader.selecting(names.family.jet_flags, (), defaults=options.default_cuts)
        self.collection, self._scale = collection, GEV[options.unit]

    def read(self, fetch: Fetch, length: int) -> Events:
        jets = self.reader.read(fetch)
        if len(jets) != length:
            raise PairtonError("the large jets and the jets must be of the same events")
        with np.errstate(all="ignore"):
            found = {"groomed_mass": self._groomed_mass(fetch, jets)} | self._tau_ratios(
                fetch, jets
            )
            for name, values in found.items():
                known = (values >= 0) & np.isfinite(values)
                found[name] = np.where(known, values, -1).astype(np.float32)
        passing = self.reader.passing(fetch, jets)
        return (jets if passing is None else jets.masking(passing)).with_jets(**found)

    def _groomed_mass(self, fetch: Fetch, jets: Events) -> Array:
        if not (column := self.collection.find("groomed_mass")):
            return np.full(len(jets.owner), -1.0)
        stored = fetch(column)
        stored = stored[:, :, 0] if stored.ndim == 3 else stored
        if not stored.fields:
            return self._scale * per_object(stored, jets.counts, column)
        # Delphes stores the groomed jet as a TLorentzVector, which is zero if grooming was off.
        if "fP" in stored.fields:
            parts = [stored["fP", f"f{axis}"] for axis in "XYZ"] + [stored["fE"]]
        else:
            parts = [stored[axis] for axis in "xyzt"]
        x, y, z, t = (per_object(part, jets.counts, column) for part in parts)
        return np.where(t > 0, self._scale * np.sqrt(np.maximum(t**2 - x**2 - y**2 - z**2, 0)), -1)

    def _tau_ratios(self, fetch: Fetch, jets: Events) -> dict[str, Array]:
        def read(field: str) -> Array:
            if column := self.collection.find(field):
                return self.reader.column(fetch, column, jets)
            return np.full(len(jets.owner), np.nan)

        if (column := self.collection.find("taus")) and fetch(column).ndim == 3:
            table = ak.to_numpy(ak.flatten(fetch(column), axis=1)).reshape(-1, 5)
            tau1, tau2, tau3 = table[:, :3].T
        elif self.collection.find("tau1"):
            tau1, tau2, tau3 = read("tau1"), read("tau2"), read("tau3")
        else:
            return {"tau21": read("tau21"), "tau32": read("tau32")}
        return {"tau21": tau2 / tau1, "tau32": tau3 / tau2}
