"""Which jets came from which top quark and W boson, for uproot, awkward and coffea."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pairton_hep.common.errors import PairtonError

if TYPE_CHECKING:
    from pairton_hep.analysis.display import display
    from pairton_hep.analysis.histogram_files import save_histograms
    from pairton_hep.analysis.plots import plot_stack
    from pairton_hep.analysis.processor import PairtonProcessor
    from pairton_hep.analysis.results import normalise, save_templates
    from pairton_hep.analysis.systematics import JetResolution, JetScale
    from pairton_hep.inputs.selection import Status
    from pairton_hep.options import Options
    from pairton_hep.outputs.candidates import Kind
    from pairton_hep.outputs.read_back import attach_candidates, read_candidates
    from pairton_hep.reconstruct import Pairton

__all__ = [
    "JetResolution",
    "JetScale",
    "Kind",
    "Options",
    "Pairton",
    "PairtonError",
    "PairtonProcessor",
    "Status",
    "attach_candidates",
    "display",
    "normalise",
    "plot_stack",
    "read_candidates",
    "save_histograms",
    "save_templates",
]

# Imported on first use: torch and coffea take seconds, and not every caller needs them.
_MODULES = {
    "JetResolution": "analysis.systematics",
    "JetScale": "analysis.systematics",
    "Kind": "outputs.candidates",
    "Options": "options",
    "Pairton": "reconstruct",
    "PairtonProcessor": "analysis.processor",
    "Status": "inputs.selection",
    "attach_candidates": "outputs.read_back",
    "display": "analysis.display",
    "normalise": "analysis.results",
    "plot_stack": "analysis.plots",
    "read_candidates": "outputs.read_back",
    "save_histograms": "analysis.histogram_files",
    "save_templates": "analysis.results",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pairton-hep")
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
