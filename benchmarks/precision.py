"""What lower precision gains and changes: python benchmarks/precision.py FILE [DEVICE]

A number format may become a device's default only if it leaves 99.9% of assignments unchanged.
"""

import sys
import time
from typing import get_args

import numpy as np

from pairton_hep import Pairton
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.options import Precision


def main(path: str, device: str = "auto") -> None:
    default = Pairton.load()
    with Ntuple(path, default.options, default.topology) as ntuple:
        events, _ = next(ntuple.read(100_000))
    results = {}
    for precision in get_args(Precision):
        pairton = Pairton.load(device=device, precision=precision)
        pairton.reconstruct(next(events.split(2_000)))
        start = time.perf_counter()
        collections = pairton.reconstruct(events).collections.values()
        seconds = time.perf_counter() - start
        jets = np.column_stack([v for c in collections for k, v in c.fields.items() if "Idx" in k])
        jets = jets.reshape(-1, 6)  # two tops in each event
        results[precision] = jets, seconds
        exact, usual = results["float32"]
        print(
            f"{precision}: {usual / seconds:.2f} times as fast as float32, with "
            f"{np.all(jets == exact, axis=1).mean():.2%} of {len(exact):,} assignments unchanged"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
