"""A file of events in, its friend tree out."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from pairton_hep.common.atomic_files import check_output
from pairton_hep.common.errors import PairtonError, option
from pairton_hep.common.root_files import creating, is_url, open_root, plain_tree_name, reading
from pairton_hep.inputs.columns import Fetch
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.inputs.selection import Status
from pairton_hep.inputs.weights import generator_weights
from pairton_hep.outputs.candidates import Candidates
from pairton_hep.outputs.checksums import event_checksums
from pairton_hep.outputs.friend import Result
from pairton_hep.outputs.in_place import updating
from pairton_hep.outputs.read_back import Stored

if TYPE_CHECKING:
    from pairton_hep.reconstruct import Pairton

_COMPARED_ENTRIES = 1_000


@dataclass
class Summary:
    """What was read, and what came of it."""

    result: Result
    family: str
    tagger: str
    cuts: list[str]
    found: int = 0
    """Events with candidates."""
    jets: int = 0
    """Selected jets."""
    tagged: int = 0
    flagged: dict[Status, int] = field(default_factory=lambda: dict.fromkeys(Status, 0))

    def count(self, candidates: Candidates) -> None:
        self.found += int(candidates.found.sum())
        self.jets += candidates.selected_jets
        self.tagged += candidates.tagged_jets
        for flag in Status:
            self.flagged[flag] += int(np.count_nonzero(candidates.columns["status"] & flag))


def annotate_file(
    pairton: Pairton,
    source: str | Path,
    output: Path | None,
    *,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Write the friend tree to `output` or, if that is None, into the source itself."""
    with Ntuple(source, pairton.options, pairton.topology) as ntuple:
        ntuple.check_has_detector_jets()
        columns = _columns_read(ntuple)
        if output is None:
            destination, kept = _into_input(ntuple, overwrite)
        else:
            destination, kept = _into_friend(ntuple, output, overwrite)
        result = Result.beside(kept, _info(pairton, ntuple, columns))
        reader = ntuple.reader
        cuts = [*pairton.selection.describe(), *reader.describe_cuts()]
        summary = Summary(result, reader.names.family.name, reader.describe_tags(), cuts)

        def counted() -> Iterator[tuple[Candidates, dict[str, Array]]]:
            done = 0
            for candidates, about_source in _reconstructed(pairton, ntuple, columns):
                yield candidates, about_source
                summary.count(candidates)
                progress(done := done + len(candidates), ntuple.entries)

        progress(0, ntuple.entries)
        with destination as file:
            if any(key in file for key in result.keys):
                raise PairtonError(
                    f"{source}: its {result.name} is not from pairton-annotate; write a friend "
                    "file instead"
                )
            result.write(file, counted())
    return summary


def _reconstructed(
    pairton: Pairton, ntuple: Ntuple, columns: list[str]
) -> Iterator[tuple[Candidates, dict[str, Array]]]:
    """Each chunk's candidates, with its checksums and generator weights."""
    about_source: deque[dict[str, Array]] = deque()

    def chunks() -> Iterator[Events]:
        for events, fetch in ntuple.read(
            pairton.chunk_size(ntuple.entries), truth=pairton.options.truth
        ):
            with reading(ntuple.source):
                about_source.append(_about_source(ntuple, columns, fetch, len(events)))
            yield events

    for candidates in pairton.stream(chunks()):
        yield candidates, about_source.popleft()


def _about_source(
    ntuple: Ntuple, columns: list[str], fetch: Fetch, length: int
) -> dict[str, Array]:
    weights = generator_weights(ntuple.reader.names, fetch, length)
    return {
        "checksum": event_checksums(columns, fetch, length),
        "weight": np.ones(length) if weights is None else weights,
    }


def _columns_read(ntuple: Ntuple) -> list[str]:
    """The columns that candidates are made from, found by reading the first events."""
    used: dict[str, None] = {}

    def noting(fetch: Fetch, column: str) -> ak.Array:
        used[column] = None
        return fetch(column)

    with reading(ntuple.source):
        ntuple.reader.read(partial(noting, ntuple.sample), whole_sample=True)
    return list(used)


_Destination = tuple[AbstractContextManager[Any], list[Result]]
"""The file to write to, and the results of other trees that stay in it."""


def _split(results: list[Result], ntuple: Ntuple) -> tuple[list[Result], tuple[str, ...]]:
    """The results of other trees, and the keys of any earlier result of this one."""
    tree = plain_tree_name(ntuple.tree.name)
    replaced = tuple(key for r in results if r.input_tree == tree for key in r.keys)
    return [result for result in results if result.input_tree != tree], replaced


def _already_annotated(path: str | Path, ntuple: Ntuple) -> PairtonError:
    return PairtonError(
        f"{path}: already has candidates for the tree {ntuple.tree.name}; use "
        f"{option('overwrite', True)} to replace them"
    )


def _into_input(ntuple: Ntuple, overwrite: bool) -> _Destination:
    if is_url(ntuple.source):
        raise PairtonError(
            f"{ntuple.source}: only a local file can be changed; leave out {option('in_place')}"
        )
    with reading(ntuple.source):
        kept, replaced = _split(Result.all_in(ntuple.file), ntuple)
    if replaced and not overwrite:
        raise _already_annotated(ntuple.source, ntuple)
    return updating(Path(ntuple.source), replaced), kept


def _into_friend(ntuple: Ntuple, output: Path, overwrite: bool) -> _Destination:
    """A friend that holds the results of this input's other trees is added to, not replaced."""
    check_output(output, overwrite=True, inputs=(ntuple.source,))
    try:
        with open_root(output) as file, reading(output):
            kept, replaced = _split(Result.all_in(file), ntuple)
            for result in kept:
                stored = Stored(output, file, result, ntuple.file)
                stored.check(0, min(result.entries, _COMPARED_ENTRIES))
    except PairtonError:
        kept = []
    if not kept:
        check_output(output, overwrite=overwrite)
        return creating(output, overwrite=overwrite), []
    if replaced and not overwrite:
        raise _already_annotated(output, ntuple)
    return updating(output, replaced), kept


def _info(pairton: Pairton, ntuple: Ntuple, columns: list[str]) -> dict[str, Any]:
    reader = ntuple.reader
    used = pairton.options.updated(
        jets=reader.jets.collection.name,
        btag=reader.tagger.column,
        decoder=pairton.model.network.decoder,
        **dict(pairton.selection),
    )
    return {
        "version": version("pairton-hep"),
        "model": {"name": pairton.model.name, "sha256": pairton.model.checksum},
        "tagger": reader.calibration and reader.calibration.checksum,
        "topology": pairton.topology.model_dump(),
        "options": used.model_dump(exclude={"model", "tree", "device", "threads"})
        | {"tagger": used.tagger and Path(used.tagger).name},
        "source": {
            "name": Path(str(ntuple.source).partition("?")[0]).name,  # a query may hold a token
            "uuid": str(ntuple.file.file.uuid),
            "tree": ntuple.tree.name,
            "entries": ntuple.entries,
            "columns": columns,
        },
    }
