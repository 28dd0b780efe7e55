"""Input files of any size, made from the simulated events in the test data."""

from __future__ import annotations

from pathlib import Path

import awkward as ak
import numpy as np
import uproot

DATA = Path(__file__).parents[1] / "tests" / "data"
_NAMES = {
    "delphes": ("Delphes", "Jet.{}", ("PT", "Eta", "Phi", "Mass", "BTag")),
    "nanoaod": ("Events", "Jet_{}", ("pt", "eta", "phi", "mass", "btagDeepFlavB")),
    "flat": ("Delphes", "jet_{}", ("pt", "eta", "phi", "m", "bTag", "truthmatch", "flavor")),
}
_SLOTS = {"ttbar": 6, "ttbar-ljets": 4, "tth": 8}
_BASKET = 50_000


def make(
    folder: Path, events: int, layout: str = "delphes", *, busy: bool = False, model: str = "ttbar"
) -> Path:
    """Every event has enough selected jets; a busy one has 12 to 20.

    Each copy of an event is rotated and smeared, so that the file compresses as real ones do.
    """
    path = folder / f"{model}-{layout}-{'busy' if busy else 'ordinary'}-{events}.root"
    if path.exists():
        return path
    source = uproot.open(DATA / f"{model}.root")["Delphes"].arrays()
    jets = ak.zip({name: source[f"jet_{name}"] for name in _NAMES["flat"][2]})
    passing = (jets.pt > 26) & (abs(jets.eta) < 2.5)
    usable = np.flatnonzero(ak.sum(passing, axis=1) >= _SLOTS[model])
    tree, template, names = _NAMES[layout]
    rng = np.random.default_rng(events)
    with uproot.recreate(path) as file:
        for start in range(0, events, _BASKET):
            rows = rng.choice(usable, min(_BASKET, events - start))
            chunk, pool = jets[rows], ak.flatten(jets[passing])
            if busy:
                counts = rng.integers(12, 21, len(rows))
                chunk = ak.unflatten(pool[rng.integers(len(pool), size=counts.sum())], counts)
            noise = ak.unflatten(rng.uniform(0.99, 1.01, ak.count(chunk.pt)), ak.num(chunk))
            turn = rng.uniform(0, 2 * np.pi, len(rows)) * (model != "ttbar-ljets")
            phi = (chunk.phi + np.pi + turn) % (2 * np.pi) - np.pi
            values = [chunk.pt * noise, chunk.eta / np.maximum(noise, 1), phi, chunk.m * noise]
            values = [ak.values_astype(v, np.float32) for v in values]
            values += [
                ak.values_astype(chunk.bTag, np.float32 if layout == "nanoaod" else np.uint32)
            ]
            columns = dict(zip(names, [*values, chunk.truthmatch, chunk.flavor], strict=False))
            branches = {template[:3]: ak.zip(columns)}
            branches |= {
                name: source[name][rows]
                for name in source.fields
                if name.startswith(("lepton", "met"))
            }
            if not start:
                types = {name: array.type.content for name, array in branches.items()}
                file.mktree(tree, types, field_name=lambda outer, inner: template.format(inner))
            file[tree].extend(branches)
    return path


def with_large_jets(folder: Path, events: int) -> Path:
    """Copies of boosted events, of any multiplicity: the worst case for ``--fatjets``."""
    path = folder / f"boosted-{events}.root"
    source = uproot.open(DATA / "ttbar-boosted.root")["Delphes"].arrays()
    chosen = source[np.random.default_rng(events).integers(len(source), size=events)]
    branches = {
        name: ak.zip({k.partition("_")[2]: chosen[k] for k in chosen.fields if k.startswith(name)})
        for name in ("jet", "fatjet")
    }
    with uproot.recreate(path) as file:
        file.mktree("Delphes", {name: array.type.content for name, array in branches.items()})
        file["Delphes"].extend(branches)
    return path
