"""In busy events, drop the jets that are least likely to come from a decay.

The number of candidates grows as the cube of the number of jets, and the search faster still. The
trunk, which is cheap, sees every jet. Only those that it ranks highest are made into candidates.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables
from pairton_hep.model.layers import per_event, take, take_rows


def kept_jets(jet_logits: Tensor, number: int) -> Tensor:
    """[number, batch]: the jets with the highest logits, still in order of falling pT."""
    return jet_logits.topk(number, dim=0).indices.sort(0).values


def pruned(
    kept: Tensor, inputs: Tensor, single: Tensor, pair: Tensor, before: Tables, after: Tables
) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs and the trunk's two representations, for the leptons and the kept jets alone."""
    leptons = torch.arange(before.first_jet, device=kept.device)[:, None].expand(-1, kept.shape[1])
    tokens = torch.cat([leptons, kept + before.first_jet])
    pairs = before.edge[tokens[after.row], tokens[after.column]]
    flat = per_event(tokens)
    return take(inputs, flat), take_rows(single, flat), take_rows(pair, per_event(pairs))
