"""SPANet's events a second, with its decoder, from memory: python spanet_rate.py FLAT.root

Run it in an environment of its own: pip install spanet uproot. The network has the package's
default size and random weights, which take as long as trained ones.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import awkward as ak
import h5py
import torch
import uproot
from spanet import JetReconstructionModel, Options
from spanet.dataset.types import Source

EVENT = """
INPUTS:
  SEQUENTIAL:
    Source: {m: log_normalize, pt: log_normalize, eta: normalize, phi: normalize, bTag: none}
EVENT: {t1: [q1, q2, b], t2: [q1, q2, b]}
PERMUTATIONS: {EVENT: [[t1, t2]], t1: [[q1, q2]], t2: [[q1, q2]]}
"""
JETS, EVENTS, BATCH = 10, 2048, 256

tree = uproot.open(sys.argv[1])["Delphes"]
with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
    with h5py.File(f"{scratch}/events.h5", "w") as file:
        for name in ("m", "pt", "eta", "phi", "bTag"):
            padded = ak.pad_none(tree[f"jet_{name}"].array(entry_stop=EVENTS), JETS, clip=True)
            file[f"INPUTS/Source/{name}"] = (
                ak.to_numpy(ak.fill_none(padded, 0)).astype("f4").clip(-9)
            )
        file["INPUTS/Source/MASK"] = ak.to_numpy(~ak.is_none(padded, axis=1))
        for slot, name in enumerate(["t1/b", "t1/q1", "t1/q2", "t2/b", "t2/q1", "t2/q2"]):
            file[f"TARGETS/{name}"] = [slot] * len(padded)
    Path(f"{scratch}/event.yaml").write_text(EVENT)
    model = JetReconstructionModel(Options(f"{scratch}/event.yaml", f"{scratch}/events.h5")).eval()

data, mask = model.training_dataset[:].sources[0]
batches = [[Source(*pair)] for pair in zip(data.split(BATCH), mask.split(BATCH), strict=True)]
with torch.no_grad():
    model.predict(batches[0])  # numba compiles the decoder
    start = time.perf_counter()
    for batch in batches:
        model.predict(batch)
print(len(data) / (time.perf_counter() - start))
