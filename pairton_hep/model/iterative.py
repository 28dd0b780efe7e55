"""The paper's greedy decoder: predict the masked edges, settle the best resonance, repeat."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from pairton_hep.model.graphs import Known
from pairton_hep.model.joint import search
from pairton_hep.model.tables import Tables, parts
from pairton_hep.topology import JETS

_BARRED = -1e4


def decode_greedily(
    logits: Callable[[Known], Tensor], steps: list[tuple[str, int]], tables: Tables
) -> Tensor:
    """The candidates [roots, batch] of a complete assignment.

    `logits` gives those of all graphs, [graphs, edges, batch], for what has been settled so far.
    """
    topology = tables.topology
    known: Known = {kind: [] for kind in topology.sizes}
    free: dict[str, Tensor] = {}  # [candidates, batch]: 1 if settled and not yet part of a parent
    used: Tensor | None = None  # [tokens, batch]
    for kind, number in steps:
        score = tables.edge_votes(kind) @ logits(known)[list(topology.sizes).index(kind)]
        products = list(zip(parts(topology, kind), tables.products(kind), strict=True))
        for (name, _), index in products:
            if name in JETS and used is not None:
                score = score.masked_fill(used.index_select(0, index) > 0, _BARRED)
            elif name in free:
                score = score.masked_fill(free[name].index_select(0, index) == 0, _BARRED)
        chosen = search({kind: score}, tables).best((kind,) * number, 1)[:, 0]

        known[kind] = [*known[kind], *chosen]
        free[kind] = free.get(kind, torch.zeros_like(score)).scatter(0, chosen, 1.0)
        for (name, _), index in products:
            if name in free:
                free[name] = free[name].scatter(0, index[chosen], 0.0)
        members = tables.membership(kind)[chosen].sum(0).T
        used = members if used is None else used + members
    complete = topology.patterns[0]
    return torch.cat([free[k].T.topk(complete.count(k)).indices.T for k in dict.fromkeys(complete)])
