"""How many assignments survive lower precision: python benchmarks/precision.py FILE

A number format may become the default only if 99.9% do. Only the layers' weights and outputs are
rounded, which is the least that mixed precision does, so no GPU is needed to rule a format out.
"""

import sys
from copy import deepcopy

import numpy as np
import torch

from pairton_hep import Pairton
from pairton_hep.io.ntuple import Ntuple

pairton = Pairton.load(device="cpu")
with Ntuple(sys.argv[1], None, pairton.columns, pairton.topology) as ntuple:
    events = next(ntuple.chunks(50_000))


def assignments(network: torch.nn.Module) -> np.ndarray:
    (candidates,) = pairton.stream([events], network)
    return np.hstack(
        [v for fields in candidates.collections.values() for k, v in fields.items() if "Idx" in k]
    )


exact = assignments(pairton.model.network)
for dtype in (torch.bfloat16, torch.float16):
    network = deepcopy(pairton.model.network)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(layer.weight.to(dtype))
            layer.register_forward_hook(lambda _, __, output, dtype=dtype: output.to(dtype).float())
    print(
        f"{dtype}: {np.all(assignments(network) == exact, axis=1).mean():.2%} of {len(exact):,} "
        f"are unchanged"
    )
