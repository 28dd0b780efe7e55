"""Read stored candidates, and refuse those that belong to other events."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import open_root, plain_tree_name, reading
from pairton_hep.inputs.awkward_arrays import ArrayColumns
from pairton_hep.inputs.branch_names import BranchNames
from pairton_hep.inputs.columns import Fetch
from pairton_hep.inputs.events import Array
from pairton_hep.inputs.trees import TreeColumns
from pairton_hep.outputs.candidates import Candidates
from pairton_hep.outputs.checksums import event_checksums
from pairton_hep.outputs.friend import Result, friend_path

_CHECKED_AT_ONCE = 200_000


class Stored:
    """One result in an open file, with its open input file if that is known."""

    def __init__(self, path: str | Path, file: Any, result: Result, source: Any | None) -> None:
        self.path, self.file, self.result, self.source = path, file, result, source

    @cached_property
    def _input(self) -> TreeColumns:
        assert self.source is not None
        if self.result.input_tree not in self.source:
            raise self._mismatch()
        return TreeColumns(self.source, self.result.info["source"]["tree"])

    def _mismatch(self) -> PairtonError:
        made_for = self.result.info["source"]
        return PairtonError(
            f"{self.path}: its candidates were made for the tree {made_for['tree']} of another "
            f"file, or of {made_for['name']} before its events changed; annotate again"
        )

    def _agrees(self, fetch: Fetch, start: int, stop: int) -> bool:
        stored = self.result.source_column(self.file, "checksum", start, stop)
        found = event_checksums(self.result.info["source"]["columns"], fetch, stop - start)
        return stored is not None and np.array_equal(stored, found)

    def check(self, start: int, stop: int) -> None:
        """Raise unless these entries of the input are what the candidates were made from."""
        if self.source is None:
            return
        made_for = self.result.info["source"]
        if self._input.entries != self.result.entries:
            raise self._mismatch()
        if self.result.info["format_version"] == 1:  # it has no checksums
            if str(self.source.file.uuid) != made_for["uuid"]:
                raise self._mismatch()
            return
        for first in range(start, stop, _CHECKED_AT_ONCE):
            last = min(first + _CHECKED_AT_ONCE, stop)
            try:
                same = self._agrees(partial(self._input.fetch, start=first, stop=last), first, last)
            except PairtonError:  # a branch is gone
                same = False
            if not same:
                raise self._mismatch()

    def agrees_with(self, events: ak.Array, start: int, stop: int) -> bool:
        """Check against events in memory. That spares opening a tree of a thousand branches."""
        wanted = self.result.info["source"].get("columns")
        # coffea's schemas turn a collection's counter into its offsets.
        counted = {c: c.removeprefix("n").removesuffix("_size") for c in wanted or ()}
        counters = {
            c: ak.num(events[name])
            for c, name in counted.items()
            if c not in events.fields and name in events.fields
        }
        table = ArrayColumns.of_events(events, counters)
        names = BranchNames(table.names)
        found = {column: names.find(column) for column in wanted or ()}
        if not wanted or not all(found.values()) or stop > self.result.entries:
            return False
        return self._agrees(lambda column: table.fetch(found[column] or column), start, stop)

    def candidates(self, start: int | None = None, stop: int | None = None) -> Candidates:
        start, stop, _ = slice(start, stop).indices(self.result.entries)
        self.check(start, stop)
        return self.result.candidates(self.file, start, stop)

    def weights(self, start: int, stop: int) -> Array | None:
        return self.result.source_column(self.file, "weight", start, stop)


def _results(path: str | Path, file: Any, tree: str | None) -> list[Result]:
    with reading(path):
        found = Result.all_in(file)
    return [r for r in found if tree is None or r.input_tree == plain_tree_name(tree)]


@contextmanager
def open_stored(
    path: str | Path,
    *,
    tree: str | None = None,
    source: str | Path | None = None,
    friend: str | Path | None = None,
) -> Iterator[Stored]:
    """The result in `path`, in the friend beside it, or in `friend`; `tree` is the input's."""
    with ExitStack() as stack:
        places = [friend] if friend else [path, *filter(Path.exists, [friend_path(path)])]
        files = {p: stack.enter_context(open_root(p)) for p in {*places, path, source or path}}
        found = [(place, r) for place in places for r in _results(place, files[place], tree)]
        if not found:
            made = {r.input_tree for p in places for r in _results(p, files[p], None)}
            raise _not_annotated(friend or path, tree, made)
        if len(trees := {result.input_tree for _, result in found}) > 1:
            raise PairtonError(
                f"{path}: choose the input tree with {option('tree')}, "
                f"from {listing(sorted(trees))}"
            )
        (place, result), *others = found
        if any(other.info != result.info for _, other in others):
            raise PairtonError(
                f"{path} and {friend_path(path)} hold different candidates; choose with "
                f"{option('friend')}, or remove one"
            )
        holds_input = place != path or result.input_tree in files[path]
        known_source = files[source] if source else files[path] if holds_input else None
        with reading(place):
            result.check_whole(files[place])
            yield Stored(place, files[place], result, known_source)


def _not_annotated(path: str | Path, tree: str | None, made: set[str]) -> PairtonError:
    if made:
        return PairtonError(
            f"{path}: has candidates for {listing(sorted(made))}, but none for the tree {tree}; "
            "annotate that too"
        )
    return PairtonError(
        f"{path}: has no Pairton tree, nor is there one in {friend_path(path)}; run "
        "pairton-annotate first"
    )


def read_candidates(
    path: str | Path,
    *,
    tree: str | None = None,
    source: str | Path | None = None,
    friend: str | Path | None = None,
    entry_start: int | None = None,
    entry_stop: int | None = None,
) -> ak.Array:
    """The candidates that ``pairton-annotate`` stored, in the form that `Pairton` returns.

    Parameters
    ----------
    path
        The input file, whose friend lies beside it or in it; or the friend itself. Whenever the
        input is known, candidates that were made from other events are refused.
    tree
        The input tree, if several were annotated.
    source
        The input, if `path` is the friend.
    friend
        The file with the candidates, if it is elsewhere or there are two.
    entry_start, entry_stop
        The range of entries, as for uproot.
    """
    with open_stored(path, tree=tree, source=source, friend=friend) as stored:
        return stored.candidates(entry_start, entry_stop).to_awkward()


def attach_candidates(events: ak.Array, friend: str | Path | None = None) -> ak.Array:
    """NanoEvents under coffea's ``Runner``, with their stored candidates as the field ``reco``.

    They are looked for in the events' own file and beside it, unless `friend` names their file.
    """
    metadata = getattr(events, "metadata", None) or {}
    if not {"filename", "entrystart", "entrystop"} <= set(metadata):
        raise PairtonError("these events do not come from a Runner; use read_candidates() instead")
    source, start, stop = metadata["filename"], metadata["entrystart"], metadata["entrystop"]
    if len(events) != stop - start:
        raise PairtonError("attach the candidates before selecting events")
    with open_stored(source, tree=metadata.get("treename"), source=source, friend=friend) as stored:
        if not stored.agrees_with(events, start, stop):
            stored.check(start, stop)  # the user may have changed the events, but not the file
        candidates = stored.result.candidates(stored.file, start, stop)
    return ak.with_field(events, candidates.to_awkward(events.behavior), "reco")
