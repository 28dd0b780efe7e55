"""Which jets came from which top quark and W boson, for uproot, awkward and coffea."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pairton_hep.errors import PairtonError

if TYPE_CHECKING:
    from pairton_hep.analysis.histograms import save_histograms
    from pairton_hep.io.friend import attach_candidates, read_candidates
    from pairton_hep.processor import PairtonProcessor
    from pairton_hep.reconstruct import Pairton
    from pairton_hep.selection import Status
    from pairton_hep.systematics import JetResolution, JetScale

__all__ = [
    "JetResolution",
    "JetScale",
    "Pairton",
    "PairtonError",
    "PairtonProcessor",
    "Status",
    "attach_candidates",
    "read_candidates",
    "save_histograms",
]

# Imported on first use: torch and coffea take seconds, and not every caller needs them.
_MODULES = {
    "JetResolution": "systematics",
    "JetScale": "systematics",
    "Pairton": "reconstruct",
    "PairtonProcessor": "processor",
    "Status": "selection",
    "attach_candidates": "io.friend",
    "read_candidates": "io.friend",
    "save_histograms": "analysis.histograms",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pairton-hep")
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
