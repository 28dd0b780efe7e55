"""From a processor's histograms to a result: normalise them, and write templates for a fit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import hist

from pairton_hep.analysis.histogram_files import write_histograms
from pairton_hep.common.errors import PairtonError, listing

NOMINAL = "nominal"
Output = Mapping[str, Mapping[str, Any]]
"""What `PairtonProcessor` returns: the results of each dataset."""

_DIRECTION = re.compile(r"(.+?)_?(up|down)", re.IGNORECASE)


def normalise(
    output: Output, cross_sections: Mapping[str, float], luminosity: float
) -> dict[str, dict[str, Any]]:
    """Scale each simulated dataset's histograms to the expected number of events.

    The factor is cross-section × luminosity / ``sumw_unskimmed``, so give the two in matching
    units, such as pb and pb⁻¹. Datasets without a cross-section are data, and stay as they are.
    """
    if unknown := set(cross_sections) - set(output):
        raise PairtonError(f"no dataset {listing(sorted(unknown))}; there are {listing(output)}")
    scaled = {dataset: dict(results) for dataset, results in output.items()}
    for dataset, cross_section in cross_sections.items():
        results = scaled[dataset]
        if "normalisation" in results:
            raise PairtonError(f"{dataset} is normalised already")
        if not results["sumw_unskimmed"]:
            raise PairtonError(f"the generator weights of {dataset} add up to zero")
        factor = cross_section * luminosity / results["sumw_unskimmed"]
        results |= {k: v * factor for k, v in results.items() if isinstance(v, hist.Hist)}
        results["normalisation"] = factor
    return scaled


def pick(output: Output, dataset: str, name: str, region: str | None = None) -> hist.Hist:
    """One dataset's histogram in one region, summed over truth categories: (systematic, value)."""
    if dataset not in output or name not in output[dataset]:
        known = output.get(dataset, output)
        raise PairtonError(f"no histogram {dataset}/{name}; there are {listing(known)}")
    histogram = output[dataset][name]
    regions = list(histogram.axes["region"]) if "region" in histogram.axes.name else [None]
    if region not in regions:
        raise PairtonError(f"choose the region from {listing(regions)}")
    histogram = histogram if region is None else histogram[{"region": region}]
    return histogram[{"match": sum}] if "match" in histogram.axes.name else histogram


def systematic_shifts(histogram: hist.Hist) -> dict[str, tuple[hist.Hist, hist.Hist]]:
    """The up and down histograms of each source of uncertainty.

    ``jes_up`` and ``jes_down``, or ``jesUp`` and ``jesDown``, are the source ``jes``. A variation
    that has no partner is mirrored about the nominal histogram.
    """
    sources: dict[str, dict[str, hist.Hist]] = {}
    for name in histogram.axes["systematic"]:
        if name != NOMINAL:
            match = _DIRECTION.fullmatch(name)
            source, direction = (match[1], match[2].lower()) if match else (name, "up")
            sources.setdefault(source, {})[direction] = histogram[{"systematic": name}]
    nominal, shifts = histogram[{"systematic": NOMINAL}], {}
    for source, found in sources.items():
        mirrored = next(iter(found.values())).copy()
        view = mirrored.view(flow=True)
        view.value = (2 * nominal.values(flow=True) - view.value).clip(min=0)
        shifts[source] = found.get("up", mirrored), found.get("down", mirrored)
    return shifts


def save_templates(
    output: Output,
    name: str,
    path: str | Path,
    *,
    data: str | None = None,
    style: Literal["combine", "cabinetry"] = "combine",
    overwrite: bool = False,
) -> None:
    """Write the histogram `name` of every dataset, region and systematic to a ROOT file.

    For Combine they are ``REGION/PROCESS``, ``REGION/PROCESS_jesUp`` and ``REGION/data_obs``. For
    cabinetry they are ``REGION/SAMPLE/nominal`` and ``REGION/SAMPLE/jes_up``. Without regions, the
    region is ``inclusive``. `data` names the dataset that is observed.
    """
    if style not in ("combine", "cabinetry"):
        raise PairtonError(f"no style {style}; use combine or cabinetry")
    if data is not None and data not in output:
        raise PairtonError(f"no dataset {data}; there are {listing(output)}")
    templates = {}
    for dataset, results in output.items():
        axes = results[name].axes if name in results else None
        for region in axes["region"] if axes and "region" in axes.name else [None]:
            histogram, folder = pick(output, dataset, name, region), region or "inclusive"
            if style == "combine":
                stem = f"{folder}/{'data_obs' if dataset == data else dataset}"
                nominal, up, down = stem, stem + "_{}Up", stem + "_{}Down"
            else:
                nominal, up, down = (
                    f"{folder}/{dataset}/{end}" for end in (NOMINAL, "{}_up", "{}_down")
                )
            templates[nominal] = histogram[{"systematic": NOMINAL}]
            for source, shifted in (
                {} if dataset == data else systematic_shifts(histogram)
            ).items():
                templates |= dict(
                    zip((up.format(source), down.format(source)), shifted, strict=True)
                )
    write_histograms(templates, Path(path), overwrite=overwrite)
