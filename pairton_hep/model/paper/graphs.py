"""The paper's graphs and their masks (section III, Graph Representation and Masked Denoising).

Each kind of resonance, such as W or top, has an adjacency matrix A over the jets. A_ij is 1 if jets
i and j come from the same resonance of that kind. A_ii is 1 if jet i comes from none.

Matrices are [kinds, tokens, tokens, ..., batch], with the kinds in the order of `Topology.sizes`.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables
from pairton_hep.model.layers import identity
from pairton_hep.topology import JETS, Pattern, Topology

Known = dict[str, list[Tensor]]
"""For each kind, the resonances that are known so far, each as candidates [..., batch]."""


class MaskedGraphs(NamedTuple):
    """Partly observed adjacency matrices. Where `visible` is 0, an entry is masked."""

    visible: Tensor
    adjacency: Tensor
    """0 where it is masked."""


def reconstruction_steps(topology: Topology, *, stepwise: bool = False) -> list[Pattern]:
    """The resonances that each step reconstructs. For ttbar: a W, the other W, both tops.

    Resonances that decay to jets alone come one at a time. Those that add jets to known particles,
    as a top adds its b, come together, unless `stepwise`.
    """

    def generation(kind: str) -> int:
        if set(topology.decay(kind)) <= set(JETS):
            return 0
        return 1 + max(map(generation, topology.daughters(kind)), default=0)

    generations: dict[int, list[str]] = {}
    for kind in topology.sizes:
        generations.setdefault(generation(kind), []).extend([kind] * len(topology.kinds[kind]))
    steps: list[Pattern] = []
    for number, kinds in sorted(generations.items()):
        steps += [(kind,) for kind in kinds] if stepwise or number == 0 else [tuple(kinds)]
    return steps


def by_kind(nodes: dict[int, Tensor], topology: Topology) -> Known:
    """A whole assignment, from the candidate of each of its resonances."""
    return {kind: [nodes[i] for i in topology.kinds[kind]] for kind in topology.sizes}


def _members(kind: str, candidates: list[Tensor], tables: Tables) -> Tensor:
    """[resonances, tokens, ..., batch]: 1 for the tokens of each resonance."""
    return tables.membership(kind)[torch.stack(candidates)].movedim(-1, 1).contiguous()


def _graph(members: Tensor) -> Tensor:
    """[tokens, tokens, ..., batch]: edges within each resonance, and self-loops outside them."""
    together = (members[:, :, None] * members[:, None, :]).sum(0)
    return (together - identity(together)[(..., *[None] * (members.ndim - 2))]).abs()


def adjacency(assignment: Known, tables: Tables) -> Tensor:
    """The adjacency matrices of a whole assignment."""
    kinds = tables.topology.sizes
    return torch.stack([_graph(_members(kind, assignment[kind], tables)) for kind in kinds])


def _in_own_graph(members: Tensor, *, all_known: bool) -> Tensor:
    """A known W shows its jets' rows and columns of the W graph. The last W shows all of it."""
    known = members.sum(0)
    return (known[:, None] + known[None, :] + float(all_known)).clamp(max=1)


def _in_parent_graph(members: Tensor) -> Tensor:
    """In the top graph, the known Ws show the block of their jets: 2×2 for one, 4×4 for both."""
    known = members.sum(0)
    return known[:, None] * known[None, :]


def _only_daughter(kind: str, topology: Topology) -> str | None:
    """The one resonance that `kind` decays to, if that has no other source.

    Only then is it certain that two such daughters have different parents of this kind.
    """
    daughters = topology.daughters(kind)
    if len(daughters) == 1 and len(topology.kinds[daughters[0]]) == len(topology.kinds[kind]):
        return daughters[0]
    return None


def reveal(known: Known, tables: Tables, batch: int) -> MaskedGraphs:
    """The entries that follow from the known resonances; all others are masked."""
    topology = tables.topology
    members = {kind: _members(kind, found, tables) for kind, found in known.items() if found}
    nothing = torch.zeros(tables.tokens, tables.tokens, batch, device=tables.device)
    all_visible, all_values = [], []
    for kind in topology.sizes:
        visible = values = nothing
        if (daughter := _only_daughter(kind, topology)) in members:
            visible = _in_parent_graph(members[daughter])
            values = visible * _graph(members[daughter])
        if kind in members:
            all_known = len(known[kind]) == len(topology.kinds[kind])
            own = _in_own_graph(members[kind], all_known=all_known)
            visible = torch.maximum(visible, own)
            values = torch.lerp(values, _graph(members[kind]), own)
        all_visible.append(visible)
        all_values.append(values)
    return MaskedGraphs(torch.stack(all_visible), torch.stack(all_values))
