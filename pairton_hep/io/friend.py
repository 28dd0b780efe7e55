"""The friend tree: write it, read it back, and refuse one that belongs to another file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import awkward as ak
import numpy as np
import uproot

from pairton_hep.candidates import Candidates
from pairton_hep.errors import PairtonError
from pairton_hep.io.root import FRIEND_TREE, is_url, open_root, read_json, reading
from pairton_hep.topology import Topology

FORMAT_VERSION = 1
INFO_KEY = "PairtonInfo"


def friend_path(source: str | Path) -> Path:
    """``events.pairton.root`` beside ``events.root``; for a URL, in the current folder."""
    path = Path(PurePosixPath(urlsplit(str(source)).path).name if is_url(source) else source)
    return path.with_name(path.name.removesuffix(".root") + ".pairton.root")


def _branches(candidates: Candidates, first_entry: int) -> dict[str, Any]:
    return {f"Reco{kind}": candidates.jagged(kind) for kind in candidates.collections} | {
        "Reco_prob": candidates.prob,
        "Reco_status": candidates.status,
        "Reco_entry": np.arange(first_entry, first_entry + len(candidates), dtype=np.int64),
    }


def write_friend(
    file: Any, empty: Candidates, chunks: Iterable[Candidates], info: dict[str, Any]
) -> None:
    """Add the tree and its description to a writable file. `empty` gives the branches' types."""
    file[INFO_KEY] = json.dumps({"format_version": FORMAT_VERSION, **info})
    types = {name: ak.type(array).content for name, array in _branches(empty, 0).items()}
    tree = file.mktree(FRIEND_TREE, types, title="Jet assignments from pairton-hep")
    tree.compression = uproot.ZSTD(1)
    entries = 0
    for chunk in chunks:
        tree.extend(_branches(chunk, entries))
        entries += len(chunk)
    if entries != info["source"]["entries"]:
        raise PairtonError(
            f"{info['source']['name']}: only {entries} entries could be read; copy it again"
        )


def read_info(file: Any) -> dict[str, Any]:
    """The description of an open file's friend tree, which is checked to be whole."""
    info = read_json(file, INFO_KEY)
    if info is None or FRIEND_TREE not in file:
        raise PairtonError(f"has no {FRIEND_TREE} tree; run pairton-annotate first")
    if info["format_version"] > FORMAT_VERSION:
        raise PairtonError(
            f"has format version {info['format_version']}; upgrade pairton-hep to read it"
        )
    if (have := file[FRIEND_TREE].num_entries) != (want := info["source"]["entries"]):
        raise PairtonError(
            f"its {FRIEND_TREE} tree has {have} entries and was made for {want}; annotate again, "
            "after merging files if you merge them"
        )
    return info


def _description(path: str | Path) -> dict[str, Any] | None:
    with open_root(path) as file, reading(path):
        return read_info(file) if FRIEND_TREE in file else None


def find_friend(path: str | Path) -> tuple[str | Path, str | Path | None]:
    """For an annotated file or its input: the file with the tree, and the input if given."""
    if _description(path):
        return path, None
    if not friend_path(path).exists():
        raise PairtonError(
            f"{path}: has no {FRIEND_TREE} tree, nor is there a {friend_path(path)}; run "
            f"pairton-annotate first"
        )
    return friend_path(path), path


def check_belongs(info: dict[str, Any], source: str | Path, tree: str | None = None) -> None:
    made_for = info["source"]
    with open_root(source) as file:
        same = str(file.file.uuid) == made_for["uuid"] and made_for["tree"] in file
        same = same and file[made_for["tree"]].num_entries == made_for["entries"]
    if not same or (
        tree and tree.strip("/").partition(";")[0] != made_for["tree"].partition(";")[0]
    ):
        raise PairtonError(
            f"was made for the tree {made_for['tree']} of another file, or another version of "
            f"{made_for['name']}; annotate {source} again"
        )


def _read(
    friend: str | Path,
    source: str | Path | None,
    tree_name: str | None,
    start: int | None,
    stop: int | None,
) -> Candidates:
    with open_root(friend) as file, reading(friend):
        info = read_info(file)
        if source is not None:
            check_belongs(info, source, tree_name)
        tree, topology = file[FRIEND_TREE], Topology.parse(info["topology"])

        def read(name: str) -> ak.Array:
            return tree[name].array(entry_start=start, entry_stop=stop)

        collections = {}
        for kind in dict.fromkeys(node.kind for node in topology.nodes):
            names = tree.keys(filter_name=f"Reco{kind}_*")
            collections[kind] = {
                name.partition("_")[2]: ak.to_numpy(ak.flatten(read(name))).reshape(
                    -1, len(topology.kinds[kind])
                )
                for name in names
            }
        found = ak.to_numpy(read(f"nReco{kind}")) > 0
        return Candidates(
            ak.to_numpy(read("Reco_status")), ak.to_numpy(read("Reco_prob")), found, collections
        )


def read_candidates(
    path: str | Path,
    *,
    source: str | Path | None = None,
    entry_start: int | None = None,
    entry_stop: int | None = None,
) -> ak.Array:
    """The candidates that ``pairton-annotate`` stored, in the form that `Pairton` returns.

    `path` is the annotated file, or the input whose friend lies beside it. In the second case, or
    if the input is given as `source`, a friend that was made from another file is refused.
    """
    friend, beside = find_friend(path)
    return _read(friend, source or beside, None, entry_start, entry_stop).to_awkward()


def attach_candidates(events: ak.Array, friend: str | Path | None = None) -> ak.Array:
    """NanoEvents under coffea's ``Runner``, with their stored candidates as the field ``reco``.

    The tree is looked for in the events' own file and beside it, unless `friend` names its file.
    """
    metadata = getattr(events, "metadata", None) or {}
    if not {"filename", "entrystart", "entrystop"} <= set(metadata):
        raise PairtonError("these events do not come from a Runner; use read_candidates() instead")
    source, start, stop = metadata["filename"], metadata["entrystart"], metadata["entrystop"]
    if len(events) != stop - start:
        raise PairtonError("attach the candidates before selecting events")
    if friend is None:
        friend, beside = find_friend(source)
        other = friend_path(source)
        if beside is None and other.exists() and _description(other) != _description(source):
            raise PairtonError(
                f"{source} and {other} hold different candidates; choose with friend="
            )
    stored = _read(friend, source, metadata.get("treename"), start, stop)
    return ak.with_field(events, stored.to_awkward(events.behavior), "reco")
