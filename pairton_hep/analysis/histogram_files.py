"""Write histograms to ROOT or JSON files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

import boost_histogram as bh
import hist
import uhi.io.json

from pairton_hep.common.atomic_files import writing
from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import creating, open_root

_FOLDER_AXES = ("region", "match", "systematic")


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, hist.Hist]]:
    """Every histogram of nested dictionaries. A number becomes a histogram of one bin."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            part = "/".join(map(str, name)) if isinstance(name, tuple) else str(name)
            yield from _flattened(inner, f"{key}/{part}" if key else part)
    elif isinstance(value, bh.Histogram):
        yield key, value if isinstance(value, hist.Hist) else hist.Hist(value)
    elif isinstance(value, Real) and key:
        yield key, hist.Hist.new.Reg(1, 0, 1, flow=False).Double().fill([0.5], weight=float(value))


def _split(key: str, histogram: hist.Hist) -> Iterator[tuple[str, hist.Hist]]:
    """One histogram for each region, truth category and systematic, as ROOT users expect."""
    names = [name for name in _FOLDER_AXES if name in histogram.axes.name][: histogram.ndim - 1]
    for bins in product(*(histogram.axes[name] for name in names)):
        part = histogram[dict(zip(names, map(bh.loc, bins), strict=True))]
        if part.ndim > 3:
            raise PairtonError(f"{key} has too many axes for ROOT; save it as .json")
        yield "/".join([key, *map(str, bins)]), part


def _keys_in(path: Path) -> set[str] | None:
    """What a file holds; None if it is not a file of histograms."""
    try:
        if path.suffix == ".json":
            content = json.loads(path.read_bytes())
            return set(content) if all("axes" in value for value in content.values()) else None
        with open_root(path) as file:
            classes = {k: c for k, c in file.classnames(cycle=False).items() if c != "TDirectory"}
        return set(classes) if all(c.startswith("TH") for c in classes.values()) else None
    except (PairtonError, ValueError, TypeError, AttributeError, OSError):
        return None


def write_histograms(histograms: Mapping[str, hist.Hist], path: Path, *, overwrite: bool) -> None:
    """An existing file is replaced unasked only by a new version of all that it holds."""
    if not histograms:
        raise PairtonError(f"there are no histograms to write to {path}")
    if path.suffix not in (".root", ".json"):
        raise PairtonError(f"cannot tell the format of {path}; end its name in .root or .json")
    if path.is_file() and not overwrite:
        held = _keys_in(path)
        if held is None or held - set(histograms):
            lost = listing(sorted(held - set(histograms)), 3) if held else "more than histograms"
            raise PairtonError(
                f"{path} exists and holds {lost}; choose another name, or use "
                f"{option('overwrite', True)} to replace it"
            )
    if path.suffix == ".json":
        with writing(path, overwrite=True) as temporary:
            temporary.write_text(json.dumps(histograms, default=uhi.io.json.default))
    else:
        with creating(path, overwrite=True) as file:
            file.update(dict(histograms))


def save_histograms(
    output: Mapping[str, Any], path: str | Path, *, overwrite: bool = False
) -> None:
    """Write what a processor returned to a ``.root`` file or, as UHI, to a ``.json`` file.

    Dictionaries may be nested to any depth, and their keys make the names: ``ttbar/top_mass``. In
    ROOT each systematic is a histogram of its own, at ``ttbar/top_mass/nominal``, or with regions
    at ``ttbar/top_mass/REGION/nominal``. Numbers such as ``sumw`` become histograms of one bin.

    A file from an earlier run of the same analysis is replaced. Any other needs `overwrite`.
    """
    histograms = dict(_flattened(output))
    if Path(path).suffix == ".root":
        histograms = dict(part for item in histograms.items() for part in _split(*item))
    write_histograms(histograms, Path(path), overwrite=overwrite)
