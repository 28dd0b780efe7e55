"""A file of events in, its friend tree out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pairton_hep
from pairton_hep.candidates import Candidates, no_candidates
from pairton_hep.errors import PairtonError
from pairton_hep.io.atomic import check_output
from pairton_hep.io.friend import INFO_KEY, write_friend
from pairton_hep.io.in_place import updating
from pairton_hep.io.ntuple import Ntuple
from pairton_hep.io.root import FRIEND_TREE, creating, is_url
from pairton_hep.reconstruct import Pairton
from pairton_hep.selection import Status


@dataclass
class Summary:
    tree: str
    entries: int
    found: int
    """Events with candidates."""
    flagged: dict[Status, int]


def annotate_file(
    pairton: Pairton,
    source: str | Path,
    output: Path | None,
    *,
    tree: str | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Write the friend tree to `output` or, if that is None, into the source itself."""
    with Ntuple(source, tree, pairton.columns, pairton.topology) as ntuple:
        if "response" in ntuple.description:
            raise PairtonError(f"{source}: holds parton jets for training; simulate without --fast")
        writing: AbstractContextManager[Any]
        if output is not None:
            check_output(output, overwrite=overwrite, inputs=(source,))
            writing = creating(output)
        elif is_url(source):
            raise PairtonError(f"{source}: only a local file can be changed; leave out --in-place")
        elif FRIEND_TREE in ntuple.file and INFO_KEY not in ntuple.file:
            raise PairtonError(
                f"{source}: its {FRIEND_TREE} is not from pairton-annotate; leave out --in-place"
            )
        elif FRIEND_TREE in ntuple.file and not overwrite:
            raise PairtonError(
                f"{source}: already has a {FRIEND_TREE} tree; use --overwrite to replace it"
            )
        else:
            writing = updating(Path(source), (FRIEND_TREE, INFO_KEY))
        summary = Summary(ntuple.tree_name, ntuple.entries, 0, dict.fromkeys(Status, 0))

        def counted() -> Iterator[Candidates]:
            done = 0
            progress(done, ntuple.entries)
            for chunk in pairton.stream(ntuple.chunks(pairton.chunk_size(ntuple.entries))):
                yield chunk
                summary.found += int(chunk.found.sum())
                for flag in Status:
                    summary.flagged[flag] += int(np.count_nonzero(chunk.status & flag))
                progress(done := done + len(chunk), ntuple.entries)

        with writing as file:
            write_friend(file, no_candidates(pairton.topology), counted(), _info(pairton, ntuple))
    return summary


def _info(pairton: Pairton, ntuple: Ntuple) -> dict[str, Any]:
    columns = pairton.columns.updated(jets=ntuple.layout.jets.name, btag=ntuple.layout.tagger)
    return {
        "version": pairton_hep.__version__,
        "model": {"name": pairton.model.name, "sha256": pairton.model.checksum},
        "topology": pairton.topology.model_dump(),
        "options": {"decoder": pairton.decoder, "precision": pairton.precision}
        | pairton.selection.model_dump()
        | columns.model_dump(),
        "source": {
            "name": Path(str(ntuple.source).partition("?")[0]).name,  # a query may hold a token
            "uuid": ntuple.uuid,
            "tree": ntuple.tree_name,
            "entries": ntuple.entries,
        },
    }
