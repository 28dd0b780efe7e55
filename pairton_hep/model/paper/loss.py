"""The paper's training objective (section III, Masked Denoising Formulation; appendix A)."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pairton_hep.model.combinations import Tables
from pairton_hep.model.paper.graphs import Known, MaskedGraphs, reveal
from pairton_hep.topology import Pattern


def masking_levels(assignment: Known, steps: list[Pattern], tables: Tables) -> list[MaskedGraphs]:
    """What the network sees before each step. For ttbar: nothing, the first W, both Ws."""
    batch = next(iter(assignment.values()))[0].shape[-1]
    levels = []
    for level in range(len(steps)):
        done = [kind for step in steps[:level] for kind in step]
        known = {kind: found[: done.count(kind)] for kind, found in assignment.items()}
        levels.append(reveal(known, tables, batch))
    return levels


def at_random_level(levels: list[MaskedGraphs]) -> MaskedGraphs:
    """Give each event one of the masking levels, all with the same chance."""
    visible, adjacency = (torch.stack(part) for part in zip(*levels, strict=True))
    level = torch.randint(len(levels), visible.shape[-1:], device=visible.device)
    index = level.expand_as(visible[:1])
    return MaskedGraphs(visible.gather(0, index)[0], adjacency.gather(0, index)[0])


def masked_cross_entropy(logits: Tensor, adjacency: Tensor, visible: Tensor) -> Tensor:
    """[batch]: −Σ δ_M [A log σ(L) + (1 − A) log(1 − σ(L))], over all entries of all graphs.

    δ_M selects the masked entries. The sum is divided by the number of tokens, so that busy events
    do not outweigh the others.
    """
    entries = binary_cross_entropy_with_logits(logits, adjacency, reduction="none")
    return (entries * (1 - visible)).sum((0, 1, 2)) / logits.shape[1]
