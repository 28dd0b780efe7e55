"""Files that appear whole or not at all, and replace nothing unasked."""

from __future__ import annotations

import fcntl
import glob
import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pairton_hep.common.errors import PairtonError, first_line, option


def check_output(path: Path, *, overwrite: bool, inputs: tuple[str | Path, ...] = ()) -> None:
    """Refuse an output that cannot or must not be written. Call it before any long work."""
    if path.exists() and not path.is_file():
        raise PairtonError(f"{path} is a folder or a device; give the name of a file")
    if not path.parent.is_dir():
        raise PairtonError(f"cannot write {path}: create the folder {path.parent} first")
    if not path.exists():
        return
    if any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110
        raise PairtonError(f"{path} is an input; choose another output")
    if not overwrite:
        raise PairtonError(
            f"{path} exists; use {option('overwrite', True)} to replace it, or choose another name"
        )
    if is_open_for_writing(path):
        raise PairtonError(f"{path} is still open for writing; wait for that job to close it")


def is_open_for_writing(path: Path) -> bool:
    """Whether a process on this machine has it so. Linux then grants its owner no read lease."""
    if sys.platform != "linux":
        return False
    try:
        with path.open("rb") as file:
            # A writer that arrives during the lease raises this signal, which is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and _grants_leases(path.parent)
    return False


def _grants_leases(folder: Path) -> bool:
    """NFS refuses a lease in the same words, whether or not anyone writes."""
    from tempfile import NamedTemporaryFile

    try:
        with NamedTemporaryFile("rb", dir=folder, prefix=".", delete=False) as created:
            probe = Path(created.name)
        try:
            with probe.open("rb") as file:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        finally:
            probe.unlink()
    except OSError:
        return False
    return True


def _lock(file: IO[bytes]) -> bool:
    """Lock a file until it is closed. False if another run holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some cluster file systems have no locks
    return True


def _remove_leftovers(path: Path) -> None:
    """Remove the temporary files of killed runs. One that is locked belongs to a live run."""
    for other in path.parent.glob(f".{glob.escape(path.name[:200])}.{'[0-9a-f]' * 8}.part"):
        with suppress(FileNotFoundError), other.open("r+b") as file:
            if not _lock(file):
                raise PairtonError(f"another run is writing {path}; wait for it to finish")
            other.unlink()


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary name, which takes the place of `path` if the block completes.

    A symbolic link is followed and kept. The temporary file is hidden and does not end in the usual
    suffix, so that one left by a kill is never picked up by ``*.root``; the next run removes it.
    """
    check_output(path, overwrite=overwrite)
    target = path.resolve()
    temporary = target.with_name(f".{target.name[:200]}.{secrets.token_hex(4)}.part")
    try:
        _remove_leftovers(target)
        with temporary.open("xb") as held:
            _lock(held)
            yield temporary
            with temporary.open("rb") as file:
                os.fsync(file.fileno())
            check_output(path, overwrite=overwrite)  # it may have appeared meanwhile
            temporary.replace(target)
    except OSError as error:
        raise PairtonError(f"cannot write {target}: {first_line(error)}") from error
    finally:
        if temporary.exists():
            temporary.unlink()
