"""The style and the files of all figures."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
import mplhep
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError

PANEL = (6.4, 5.2)
"""Inches."""
_FONTS = {
    "mathtext.fontset": "stixsans",  # mplhep's own holds only while its style is in force
    "font.size": 15,
    "axes.labelsize": 16,
    "axes.titlesize": 15,
    "xtick.labelsize": 14,
    "ytick.labelsize": 14,
    "legend.fontsize": 13,
}


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise PairtonError(f"cannot tell the format of {path}; end its name in .png, .pdf or .svg")


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context([mplhep.style.CMS, _FONTS]):
        yield


def new_figure(rows: float, columns: float) -> Figure:
    """With room for so many panels."""
    return Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), layout="constrained")


def save(figure: Figure, path: Path, *, overwrite: bool) -> None:
    check_format(path)
    with styled(), writing(path, overwrite=overwrite) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=100)


def literal(text: str) -> str:
    """A label that matplotlib will neither read as mathematics nor hide."""
    return text.replace("$", r"\$").replace("_", "\N{ZERO WIDTH SPACE}_", text.startswith("_"))
