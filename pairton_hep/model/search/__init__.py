"""Search among the ways to combine candidates that share no jet. Both methods use it."""

from __future__ import annotations

from math import comb

import torch
from torch import Tensor

from pairton_hep.model.combinations import Tables, memoized
from pairton_hep.model.search.beam import BEAM_WIDTH, BeamSearch
from pairton_hep.model.search.exact import ExactSearch, table_entries
from pairton_hep.topology import Topology

LARGEST_EXACT = 3_000_000
"""Table entries. Two tops are exact up to 21 jets, ttH up to 14 and four tops up to 13."""

Search = ExactSearch | BeamSearch


@memoized
def is_exact(tables: Tables) -> bool:
    return tables.jets <= len(tables.topology.slots) or table_entries(tables) <= LARGEST_EXACT


def largest_exact(topology: Topology, most: int) -> int:
    """The most jets, up to `most`, that the exact search takes; at least the final state's."""
    sizes, cpu = range(len(topology.slots), most + 1), torch.device("cpu")
    return max(
        (n for n in sizes if is_exact(Tables(topology, n, "distinct", cpu))), default=sizes[0]
    )


def search(scores: dict[str, Tensor], tables: Tables) -> Search:
    """The exact search where it is affordable, else the beam. `scores` are [candidates, batch]."""
    return ExactSearch(scores, tables) if is_exact(tables) else BeamSearch(scores, tables)


def search_size(tables: Tables) -> int:
    """Roughly, the numbers per event in the search's widest intermediate tensor."""
    if is_exact(tables):
        return 10 * comb(tables.jets, min(len(tables.topology.slots), tables.jets // 2))
    return BEAM_WIDTH * tables.most_candidates
