"""Find collections, such as the jets, among the names of an ntuple's columns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pairton_hep.errors import PairtonError, listing

_NOMINAL = re.compile(r"_nosys$", re.IGNORECASE)  # how ATLAS marks the unvaried column
_NOT_SMALL_JETS = re.compile(r"gen|truth|fat|large|sub|tau|track|soft|corrt1|kt10|ak8", re.I)
_SPELLINGS = {
    "pt": ("pt", "met", "et"),
    "mass": ("mass", "m"),
    "energy": ("energy", "e"),
    "label": ("truthmatch",),
    "flavor": ("hadronflavour", "flavor", "flavour"),
}


@dataclass(frozen=True)
class Collection:
    name: str
    fields: dict[str, str]
    """Field name to full column name."""

    def find(self, field: str) -> str | None:
        """The column of a field, whatever its spelling. Lower case wins over other cases, because
        that is the copy that users of coffea's Delphes schema scale."""
        for spelling in _SPELLINGS.get(field, (field,)):
            if spelling in self.fields:
                return self.fields[spelling]
            for name, column in self.fields.items():
                if name.lower() == spelling.lower():
                    return column
        return None

    def need(self, *fields: str) -> str:
        for field in fields:
            if column := self.find(field):
                return column
        raise PairtonError(
            f"{self.name} has no {' or '.join(fields)} branch, only {listing(self.fields)}; "
            "add it or choose another collection"
        )


def find_collections(names: Iterable[str]) -> dict[str, Collection]:
    """Group columns by the prefix of each transverse momentum."""
    plain = {_NOMINAL.sub("", name): name for name in names}
    matches = (re.fullmatch(r"(.+?)(?:pt|(?<=[._])met)", name, re.IGNORECASE) for name in plain)
    prefixes = {match[1] for match in matches if match}
    lower = [(name, name.lower()) for name in plain]
    collections = {}
    for prefix in sorted(prefixes):
        if prefix.startswith("n") and prefix[1:] in prefixes:  # a counter, such as nJet_pt
            continue
        start = prefix.lower()
        members = [name for name, low in lower if low.startswith(start)]
        members.sort(key=lambda name: name.startswith(prefix))  # the exact case overwrites
        fields = {name[len(prefix) :]: plain[name] for name in members}
        if len(fields) > 1:
            collections[prefix.rstrip("._")] = Collection(prefix.rstrip("._"), fields)
    return collections


def named(collections: dict[str, Collection], name: str, option: str) -> Collection:
    name = name.rstrip("._")
    matches = (
        [name] if name in collections else [c for c in collections if c.lower() == name.lower()]
    )
    if len(matches) != 1:
        known = sorted(collections, key=lambda c: option[2:5] not in c.lower())
        raise PairtonError(f"no collection {name}; give {option} one of {listing(known)}")
    return collections[matches[0]]


def choose_jets(collections: dict[str, Collection], name: str | None) -> Collection:
    if name is not None:
        return named(collections, name, "--jets")
    jets = [name for name, c in collections.items() if "jet" in name.lower() and c.find("phi")]
    jets = [name for name in jets if name.rpartition(".")[0] not in jets]  # Jet.ActiveArea_pt
    likely = [name for name in collections if name.lower() in ("jet", "jets")]
    likely = likely or [name for name in jets if not _NOT_SMALL_JETS.search(name)]
    if len(likely) == 1:
        return collections[likely[0]]
    if not collections:
        raise PairtonError("no jets found; branches like Jet.PT, Jet_pt or jet_pt are needed")
    raise PairtonError(f"choose the jets with --jets, from {listing(jets or collections)}")
