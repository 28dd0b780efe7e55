"""The paper's graphs, and the order in which their masks are lifted.

Each kind has a graph over the tokens. An edge joins two members of one resonance of that kind, and
a self-loop marks a token that belongs to none.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.config import ModelConfig
from pairton_hep.model.tables import Tables
from pairton_hep.topology import Topology

Known = dict[str, list[Tensor]]
"""For each kind, the candidates [..., batch] that have been settled."""

HINT_FEATURES = 2


def schedule(topology: Topology, config: ModelConfig) -> list[tuple[str, int]]:
    """The kind that each step settles, and how many of it: for ttbar W, W, then both tops."""
    steps = []
    for kind in topology.sizes:
        number = len(topology.kinds[kind])
        lowest = not set(topology.decay(kind)) & set(topology.sizes)
        steps += (
            [(kind, 1)] * number if lowest or config.schedule == "stepwise" else [(kind, number)]
        )
    return steps


def by_kind(nodes: dict[int, Tensor], topology: Topology) -> Known:
    return {kind: [nodes[i] for i in topology.kinds[kind]] for kind in topology.sizes}


def _members(kind: str, candidates: list[Tensor], tables: Tables) -> tuple[Tensor, Tensor]:
    """[candidates, ..., edges, batch] twice: whether each edge starts, and ends, in a candidate."""
    inside = tables.membership(kind)[torch.stack(candidates)].mT.contiguous()
    return inside.index_select(-2, tables.row), inside.index_select(-2, tables.column)


def _graph(starts: Tensor, ends: Tensor, tables: Tables) -> Tensor:
    return ((starts * ends).sum(0) - tables.diagonal).abs()


def adjacency(known: Known, tables: Tables) -> Tensor:
    """[graphs, ..., edges, batch]: the graphs of complete assignments."""
    return torch.stack(
        [_graph(*_members(k, known[k], tables), tables) for k in tables.topology.sizes]
    )


def reveal(known: Known, tables: Tables) -> tuple[Tensor, Tensor]:
    """What follows from at least one settled resonance: (visible, value), [graphs, edges, batch].

    A settled resonance shows its rows and columns of its own graph, and the last of a kind shows
    the whole graph. In the graph of their parents, settled resonances show the block of their jets.
    """
    topology = tables.topology
    members = {kind: _members(kind, found, tables) for kind, found in known.items() if found}
    nothing = torch.zeros_like(next(iter(members.values()))[0][0])
    visible, values = [], []
    for kind in topology.sizes:
        seen = value = nothing
        for child in members:
            parents = [topology.nodes[i].parent for i in topology.kinds[child]]
            inside = all(p is not None and topology.nodes[p].kind == kind for p in parents)
            # Two settled children might share a parent if it can hold more than one.
            if inside and sum(name in topology.sizes for name in topology.decay(kind)) == 1:
                starts, ends = members[child]
                seen = starts.sum(0) * ends.sum(0)
                value = seen * _graph(starts, ends, tables)
        if kind in members:
            starts, ends = members[kind]
            done = len(starts) == len(topology.kinds[kind])
            own = (starts.sum(0) + ends.sum(0) + done).clamp(max=1)
            seen, value = (
                torch.maximum(seen, own),
                torch.lerp(value, _graph(starts, ends, tables), own),
            )
        visible.append(seen)
        values.append(value)
    return torch.stack(visible), torch.stack(values)


def hints(graphs: Tensor, scores: Tensor, revealed: tuple[Tensor, Tensor] | None) -> Tensor:
    """[`HINT_FEATURES`, graphs, edges, batch]: the vote of the joint decoder's shortlist.

    `graphs` is [graphs, shortlist, edges, batch] and `scores` [shortlist, batch]. Only assignments
    that agree with all visible entries vote. The features are the log odds of each edge, which are
    zero if none votes, and the log of the share that does.
    """
    weights = scores.softmax(0)
    if revealed is not None:
        visible, value = revealed
        weights = weights * (((graphs - value[:, None]).abs() * visible[:, None]).sum((0, 2)) == 0)
    share = weights.sum(0)
    votes = (graphs * weights[:, None]).sum(1)
    floor = 0.02 * share + 1e-6
    odds = ((votes + floor) / ((share - votes).clamp(min=0) + floor)).log()
    return torch.stack([odds, (share + 1e-3).log().expand_as(odds)])
