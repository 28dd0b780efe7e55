"""Files that appear whole or not at all."""

from __future__ import annotations

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pairton_hep.errors import PairtonError, first_line


def check_output(path: Path, *, overwrite: bool, inputs: tuple[str | Path, ...] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path.exists() and not path.is_file():
        raise PairtonError(f"{path} is a folder or a device; give the name of a file")
    if not path.parent.is_dir():
        raise PairtonError(f"cannot write {path}: create the folder {path.parent} first")
    if path.exists():
        if any(os.path.exists(source) and path.samefile(source) for source in inputs):  # noqa: PTH110
            raise PairtonError(f"{path} is an input; choose another output")
        if not overwrite:
            raise PairtonError(
                f"{path} exists; use --overwrite to replace it, or -o for another name"
            )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which takes the place of `path` if the block completes.

    A symbolic link is followed and kept. The temporary file is hidden and does not end in the usual
    suffix, so that one left by a kill is never picked up by ``*.root``; the next run removes it.
    """
    path = path.resolve()
    temporary = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.part")
    try:
        for stale in path.parent.glob(f".{glob.escape(path.name[:200])}.{'[0-9a-f]' * 8}.part"):
            stale.unlink(missing_ok=True)
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise PairtonError(f"cannot write {path}: {first_line(error)}") from error
    finally:
        if temporary.exists():
            temporary.unlink()
