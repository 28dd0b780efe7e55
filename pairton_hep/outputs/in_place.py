"""Add to a user's own ROOT file without ever writing to it.

Updating a ROOT file rewrites its streamers and its directory, and a kill in between leaves it
unreadable. So a copy is updated and checked, and then takes the original's name in one step.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import uproot

from pairton_hep.common.atomic_files import is_open_for_writing, writing
from pairton_hep.common.errors import PairtonError, option
from pairton_hep.common.root_files import open_root, reading


def _contents(path: Path, ignored: tuple[str, ...]) -> tuple[dict[str, Any], set[str]]:
    """Where each object lies, and the classes that the file describes."""
    with open_root(path) as file, reading(path):
        keys = {
            name: file.key(name) for name in file.keys() if name.partition(";")[0] not in ignored
        }
        return {name: (key.fSeekKey, key.fNbytes) for name, key in keys.items()}, set(
            file.file.streamers
        )


def _holds(
    path: Path, ignored: tuple[str, ...], objects: dict[str, Any], classes: set[str]
) -> bool:
    """uproot breaks the class descriptions if it has to move them past byte 2,000,000,000. They
    move before any event is written, so a file may well grow across that byte afterwards."""
    try:
        objects_now, classes_now = _contents(path, ignored)
    except PairtonError:
        return False
    return objects.items() <= objects_now.items() and classes <= classes_now


def _opened(path: Path, handle: IO[bytes]) -> Any:
    with reading(path):
        return uproot.update(handle)


def _check_closed(path: Path) -> None:
    """A job that still has the file open would go on writing to the replaced one, and lose that."""
    if is_open_for_writing(path):
        raise PairtonError(f"{path} is still open for writing; wait for that job to close it")
    with open_root(path) as file:
        if not file.file.fSeekFree:  # ROOT writes its list of free space when it closes a file
            raise PairtonError(
                f"{path} was never closed, or is still being written; leave out "
                f"{option('in_place')}"
            )


@contextmanager
def updating(path: Path, replaced: tuple[str, ...]) -> Iterator[Any]:
    """Yield the file for writing, without any cycle of the objects named in `replaced`."""
    path = path.resolve()
    if not os.access(path, os.W_OK):
        raise PairtonError(f"{path} is read-only; make it writable, or write to another file")
    _check_closed(path)
    before = path.stat()
    objects, classes = _contents(path, replaced)
    with writing(path, overwrite=True) as copy:
        copy.chmod(0o600)  # nobody gets to read the copy who cannot read the original
        shutil.copyfile(path, copy)
        with copy.open("r+b") as handle, _opened(path, handle) as file:
            for name in file.keys(recursive=False):
                if name.partition(";")[0] in replaced:
                    del file[name]
            yield file
        if not _holds(copy, replaced, objects, classes):
            raise PairtonError(
                f"{path} cannot be updated safely, as happens within a megabyte of 2 GB, and is "
                f"unchanged; leave out {option('in_place')}"
            )
        now = path.stat()
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (
            before.st_ino,
            before.st_size,
            before.st_mtime_ns,
        ):
            raise PairtonError(f"{path} was changed by something else meanwhile; run again")
        for owner in (-1, before.st_uid):  # anyone may keep the group; only root, the owner too
            with suppress(PermissionError):
                os.chown(copy, owner, before.st_gid)
        shutil.copystat(path, copy)
        os.utime(copy)
