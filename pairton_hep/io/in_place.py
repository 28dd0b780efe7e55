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
from typing import Any

import uproot

from pairton_hep.errors import PairtonError
from pairton_hep.io.atomic import replacing
from pairton_hep.io.root import open_root, reading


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
    return objects_now == objects and classes <= classes_now


@contextmanager
def updating(path: Path, replaced: tuple[str, ...]) -> Iterator[Any]:
    """Yield the file for writing, without any cycle of the objects named in `replaced`."""
    path = path.resolve()
    if not os.access(path, os.W_OK):
        raise PairtonError(f"{path} is read-only; leave out --in-place, or make it writable")
    before = path.stat()
    objects, classes = _contents(path, replaced)
    with replacing(path) as copy:
        copy.chmod(0o600)  # nobody gets to read the copy who cannot read the original
        shutil.copyfile(path, copy)
        with copy.open("r+b") as handle, uproot.update(handle) as file:
            for name in file.keys(recursive=False):
                if name.partition(";")[0] in replaced:
                    del file[name]
            yield file
        if not _holds(copy, replaced, objects, classes):
            raise PairtonError(
                f"{path} cannot be updated safely, as happens within a megabyte of 2 GB, and is "
                "unchanged; leave out --in-place"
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
