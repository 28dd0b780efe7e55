"""Open and create ROOT files, with errors that say what to do."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import uproot

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError, first_line

TREE_CLASSES = ("TTree", "TNtuple", "ROOT::RNTuple")


def is_url(source: str | Path) -> bool:
    return "://" in str(source)


def _ignores_ranges(source: str | Path) -> bool:
    """Whether this is a web server that answers a request for one byte with the whole file."""
    if str(source).startswith(("http://", "https://")):
        request = urllib.request.Request(str(source), headers={"Range": "bytes=0-0"})
        with suppress(OSError), urllib.request.urlopen(request, timeout=10) as response:
            return response.status == 200
    return False


@contextmanager
def reading(source: str | Path) -> Iterator[None]:
    """Name the file in any error. Damaged bytes can make a reader raise anything at all."""
    try:
        yield
    except PairtonError as error:
        raise error.about(source) from None
    except FileNotFoundError as error:
        raise PairtonError(f"{source}: no such file; check the path") from error
    except PermissionError as error:
        raise PairtonError(f"{source}: you have no permission to read it") from error
    except MemoryError:
        raise
    except Exception as error:
        if _ignores_ranges(source):
            raise PairtonError(
                f"{source}: the server does not support range requests; download the file first"
            ) from error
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
def creating(path: Path, *, overwrite: bool) -> Iterator[Any]:
    """Yield a new ROOT file, which appears under `path` only when the block completes."""
    with (
        writing(path, overwrite=overwrite) as temporary,
        temporary.open("r+b") as handle,
        uproot.recreate(handle) as file,
    ):
        yield file


def tree_names(file: Any) -> list[str]:
    return [name for name, kind in file.classnames(cycle=False).items() if kind in TREE_CLASSES]


def plain_tree_name(name: str) -> str:
    """Without its cycle or a leading slash: ``/events;2`` is ``events``."""
    return name.partition(";")[0].strip("/")


def read_json(file: Any, key: str) -> Any:
    """A JSON document that was stored as a string, or None."""
    return json.loads(str(file[key])) if key in file else None
