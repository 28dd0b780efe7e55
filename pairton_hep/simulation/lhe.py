"""Share the events of a Les Houches file, such as MadGraph writes, among jobs."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pairton_hep.common.errors import PairtonError, first_line

_EVENT_START = re.compile(r"\s*<event[\s>]")


def _blocks(path: Path) -> Iterator[str]:
    """All that comes before the first event, then each event."""
    try:
        with path.open("rb") as file:
            compressed = file.read(2) == b"\x1f\x8b"
        with (gzip.open if compressed else open)(path, "rt", errors="replace") as lines:
            block: list[str] = []
            started = False
            for line in lines:
                if _EVENT_START.match(line):
                    if not started:
                        yield "".join(block)
                    block, started = [], True
                block.append(line)
                if started and "</event>" in line:
                    yield "".join(block)
                    block = []
            if block and _EVENT_START.match(block[0]):
                raise PairtonError(f"{path} ends in the middle of an event; copy it again")
    except (OSError, EOFError, zlib.error) as error:
        raise PairtonError(f"{path}: cannot be read ({first_line(error)})") from error


def count_events(path: Path) -> int:
    blocks = _blocks(path)
    if "<init" not in next(blocks, ""):
        raise PairtonError(f"{path} is not a Les Houches file with events; give a .lhe or .lhe.gz")
    return sum(1 for _ in blocks)


def pieces(path: Path, sizes: list[int]) -> Iterator[str]:
    """Whole files, each with the next so many events."""
    blocks = _blocks(path)
    header = next(blocks)
    for size in sizes:
        yield "".join([header, *islice(blocks, size), "</LesHouchesEvents>\n"])
