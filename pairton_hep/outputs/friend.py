"""The stored result of one input tree: a friend tree, its description, and its checksums.

A file's first result is the tree ``Pairton``, with ``PairtonInfo`` and ``PairtonSource``. That of a
further input tree, such as ``JES_up``, is ``Pairton_JES_up``, with ``PairtonInfo_JES_up``
and so on.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import urlsplit

import awkward as ak
import numpy as np
import uproot

from pairton_hep.common.errors import PairtonError
from pairton_hep.common.root_files import is_url, plain_tree_name, read_json
from pairton_hep.inputs.columns import Lists
from pairton_hep.inputs.events import Array
from pairton_hep.inputs.trees import RESULT_PREFIX
from pairton_hep.outputs.candidates import Candidates, Collection
from pairton_hep.topology import Topology

FORMAT_VERSION = 2
_INFO, _SOURCE = f"{RESULT_PREFIX}Info", f"{RESULT_PREFIX}Source"


def friend_path(source: str | Path) -> Path:
    """``events.pairton.root`` beside ``events.root``; for a URL, in the current folder."""
    path = Path(PurePosixPath(urlsplit(str(source)).path).name if is_url(source) else source)
    return path.with_name(path.name.removesuffix(".root") + ".pairton.root")


@dataclass(frozen=True)
class Result:
    suffix: str
    """Of its three keys; empty for a file's first result."""
    info: dict[str, Any]

    @classmethod
    def all_in(cls, file: Any) -> list[Self]:
        keys = file.keys(recursive=False, cycle=False)
        suffixes = [key.removeprefix(_INFO) for key in keys if key.startswith(_INFO)]
        results = [cls(suffix, read_json(file, _INFO + suffix)) for suffix in suffixes]
        for result in results:
            if (version := result.info["format_version"]) > FORMAT_VERSION:
                raise PairtonError(f"has format version {version}; upgrade pairton-hep to read it")
        return results

    @classmethod
    def beside(cls, others: Iterable[Result], info: dict[str, Any]) -> Self:
        """A new result, under names that the others in its file leave free."""
        taken, suffix = {other.suffix for other in others}, ""
        while suffix in taken:
            suffix += "_" + re.sub(r"\W", "_", plain_tree_name(info["source"]["tree"]))
        return cls(suffix, {"format_version": FORMAT_VERSION, **info})

    @property
    def keys(self) -> tuple[str, str, str]:
        """Of the friend tree, its description, and the tree of checksums and weights."""
        return RESULT_PREFIX + self.suffix, _INFO + self.suffix, _SOURCE + self.suffix

    @property
    def name(self) -> str:
        return self.keys[0]

    @property
    def input_tree(self) -> str:
        return plain_tree_name(self.info["source"]["tree"])

    @property
    def entries(self) -> int:
        return self.info["source"]["entries"]

    @property
    def topology(self) -> Topology:
        return Topology.parse(self.info["topology"])

    def write(self, file: Any, chunks: Iterable[tuple[Candidates, Mapping[str, Array]]]) -> None:
        """Add it to a writable file. Each chunk is candidates, and columns about their source.

        There must be a first chunk, be it empty, since it gives the branches their types.
        """
        file[self.keys[1]] = json.dumps(self.info)
        trees, entries = list[Any](), 0
        for candidates, source in chunks:
            parts = _branches(candidates, entries), dict(source)
            trees = trees or [
                _new_tree(file, *new) for new in zip(self.keys[::2], parts, strict=True)
            ]
            for tree, branches in zip(trees, parts, strict=True):
                if len(candidates):
                    tree.extend(branches)
            entries += len(candidates)
        if entries != self.entries:
            name = self.info["source"]["name"]
            raise PairtonError(f"{name}: only {entries} entries could be read; copy it again")

    def check_whole(self, file: Any) -> None:
        have = file[self.name].num_entries if self.name in file else 0
        if self.name not in file or have != self.entries:
            raise PairtonError(
                f"its {self.name} tree has {have} entries and was made for {self.entries}; "
                "annotate again, after any merging or skimming"
            )

    def candidates(self, file: Any, start: int | None, stop: int | None) -> Candidates:
        tree = file[self.name]
        columns: dict[str, Array] = {}
        collections: dict[str, Collection] = {}
        for branch in tree.keys(filter_name="Reco*"):
            kind, _, field = branch.removeprefix("Reco").partition("_")
            if branch != "Reco_entry":
                lists = Lists.of(tree[branch].array(entry_start=start, entry_stop=stop), branch)
                if kind:
                    collections.setdefault(kind, Collection(lists.counts, {}))
                (collections[kind].fields if kind else columns)[field] = lists.values
        return Candidates(columns, collections)

    def source_column(
        self, file: Any, name: str, start: int | None, stop: int | None
    ) -> Array | None:
        """``checksum`` or ``weight``, if stored. Format version 1 has neither."""
        if self.keys[2] not in file or name not in file[self.keys[2]].keys():
            return None
        return file[self.keys[2]][name].array(entry_start=start, entry_stop=stop, library="np")


def _branches(candidates: Candidates, first_entry: int) -> dict[str, Any]:
    branches = {f"Reco{kind}": found.jagged() for kind, found in candidates.collections.items()}
    branches |= {f"Reco_{name}": values for name, values in candidates.columns.items()}
    return branches | {"Reco_entry": first_entry + np.arange(len(candidates), dtype=np.int64)}


def _new_tree(file: Any, name: str, branches: dict[str, Any]) -> Any:
    types = {branch: ak.type(array).content for branch, array in branches.items()}
    tree = file.mktree(name, types, title="Jet assignments from pairton-hep")
    tree.compression = uproot.ZSTD(1)
    return tree
