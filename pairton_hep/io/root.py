"""Open ROOT files and find their trees, with errors that say what to do."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uproot

from pairton_hep.errors import PairtonError, first_line, listing
from pairton_hep.io.atomic import replacing

FRIEND_TREE = "Pairton"
_USUAL_TREES = ("Delphes", "Events", "CollectionTree")
_BOOKKEEPING = (FRIEND_TREE, "Runs", "LuminosityBlocks", "MetaData", "ParameterSets")


def is_url(source: str | Path) -> bool:
    return "://" in str(source)


@contextmanager
def reading(source: str | Path) -> Iterator[None]:
    """Name the file in any error. Damaged bytes can make a reader raise anything at all."""
    try:
        yield
    except PairtonError as error:
        if str(error).startswith(str(source)):
            raise
        raise PairtonError(f"{source}: {error}") from error
    except FileNotFoundError as error:
        raise PairtonError(f"{source}: no such file; check the path") from error
    except MemoryError:
        raise
    except Exception as error:
        raise PairtonError(
            f"{source}: cannot be read ({first_line(error)}); check that the file is complete"
        ) from error


def open_root(source: str | Path) -> Any:
    with reading(source):
        if is_url(source):
            return uproot.open({str(source): None}, array_cache=None)
        if Path(source).is_dir():
            raise PairtonError("is a folder; give the files in it")
        with Path(source).open("rb") as file:
            if file.read(4) != b"root":
                raise PairtonError("is not a ROOT file; give a Delphes, NanoAOD or flat ntuple")
        # Opened here, because uproot and fsspec give a meaning to ':' and '[' in a name.
        return uproot.open(Path(source).open("rb"), array_cache=None)


@contextmanager
def creating(path: Path) -> Iterator[Any]:
    """Yield a new ROOT file, which appears under `path` only when the block completes."""
    with (
        replacing(path) as temporary,
        temporary.open("r+b") as handle,
        uproot.recreate(handle) as file,
    ):
        yield file


def find_tree(file: Any, name: str | None) -> str:
    classes = file.classnames(cycle=False)
    trees = [key for key, cls in classes.items() if cls in ("TTree", "TNtuple", "ROOT::RNTuple")]
    if name is not None:
        if name.partition(";")[0].lstrip("/") not in trees:
            raise PairtonError(f"no tree {name}; give --tree one of {listing(trees)}")
        return name
    likely = [tree for tree in trees if tree in _USUAL_TREES]
    likely = likely or [tree for tree in trees if tree not in _BOOKKEEPING]
    if len(likely) > 1:
        likely = [
            tree for tree in likely if any("jet" in b.lower() for b in file[tree].keys())
        ] or likely
    if not likely:
        raise PairtonError(
            f"holds no tree of events, only {listing(classes)}; give the ntuple itself"
        )
    if len(likely) > 1:
        raise PairtonError(f"choose the tree with --tree, from {listing(likely)}")
    return likely[0]


def read_json(file: Any, key: str) -> Any:
    """A JSON document that was stored as a string, or None."""
    return json.loads(str(file[key])) if key in file else None
