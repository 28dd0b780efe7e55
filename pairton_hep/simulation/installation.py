"""Find and run the programs that come with Delphes."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pairton_hep.common.errors import PairtonError, option

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT)


class CrashError(PairtonError):
    """A program broke down, as Pythia and Delphes do on a rare event."""


@dataclass(frozen=True)
class Installation:
    """A conda environment with Delphes, Pythia 8 and its Python module."""

    prefix: Path
    _running: set[subprocess.Popen[str]] = field(default_factory=set, compare=False)

    @classmethod
    def find(cls, prefix: Path | None = None) -> Self:
        program = shutil.which("DelphesPythia8", path=prefix / "bin" if prefix else None)
        if program is None:
            raise PairtonError(
                f"Delphes was not found{f' in {prefix}' if prefix else ''}; get it with "
                f"'conda create -p DIR -c conda-forge delphes', "
                f"then give {option('delphes', 'DIR')}"
            )
        return cls(Path(program).resolve().parents[1])

    def run(self, program: str, *arguments: str | Path, folder: Path) -> str:
        """Run one of its programs as if the environment were active; return what it printed."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | {
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "PYTHIA8DATA": str(self.prefix / "share/Pythia8/xmldoc"),
            "OMP_NUM_THREADS": "1",
        }
        with subprocess.Popen(
            [self.prefix / "bin" / program, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            self._running.add(process)
            try:
                printed = process.communicate()[0]
            finally:
                process.kill()
                self._running.discard(process)
        # Delphes exits with 0 after Pythia has refused a setting or failed to start.
        refused = re.search(
            r"PYTHIA (Error: input string|Abort from Pythia::init).*(\n.*)?", printed
        )
        caught = re.search(r"\*\*\* Break \*\*\* *(.*)", printed)  # by ROOT's signal handler
        if not refused and (caught or -process.returncode in _FAULTS):
            fault = caught[1] if caught else signal.strsignal(-process.returncode)
            raise CrashError(f"{program} crashed ({fault}); check the process and the card")
        if process.returncode or refused:
            cause = refused or re.search(r"ERROR.*|.*\S\s*\Z", printed)
            raise PairtonError(f"{program} failed: {' '.join(cause[0].split()) if cause else ''}")
        return printed

    def stop(self) -> None:
        """End the programs that other threads are waiting for."""
        for process in list(self._running):
            process.kill()
