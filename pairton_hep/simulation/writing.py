"""Write a flat labelled ntuple, with the branch names of the paper's data set."""

from __future__ import annotations

from typing import Any

import awkward as ak
import numpy as np

from pairton_hep.inputs import families
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.truth import Quarks

TREE = "Delphes"
_NAMES = {"mass": "m", "btag": "bTag", "label": "truthmatch", "groomed_mass": "msoftdrop"}


def _stored(values: Array) -> Array:
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    return values.astype(np.int8 if values.dtype.itemsize == 1 else np.int16)


def _collection(objects: Events) -> ak.Array:
    fields = {_NAMES.get(name, name): _stored(values) for name, values in objects.jets.items()}
    if "flavor" in fields:
        fields["flavor"] = fields["flavor"].astype(np.int8)
    return ak.unflatten(ak.zip(fields), objects.counts)


def append(file: Any, events: Events, quarks: Quarks | None) -> None:
    branches: dict[str, Any] = {"jet": _collection(events)}
    if events.large_jets is not None:
        branches["fatjet"] = _collection(events.large_jets)
    if quarks is not None:
        counts = np.full(len(events), quarks.pt.shape[1])
        flat = {name: values.ravel() for name, values in vars(quarks).items()}
        branches[families.QUARKS] = _collection(Events(counts, flat))
    columns = dict(events.columns)
    if (number := columns.pop("n_leptons", None)) is not None:
        columns["lepton_pt"] = columns["lepton_pt"] * (number == 1)
    branches |= {name: values.astype(np.float32) for name, values in columns.items()}
    if TREE not in file:
        file.mktree(TREE, {name: ak.type(array).content for name, array in branches.items()})
    if len(events):
        file[TREE].extend(branches)
