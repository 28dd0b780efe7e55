"""Find collections, such as the jets, among the names of an ntuple's columns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.inputs import families

_NOMINAL = re.compile(r"_nosys$", re.IGNORECASE)  # how ATLAS marks the unvaried column
_SEPARATORS = str.maketrans("", "", "._/")


def simplified(name: str) -> str:
    """A name without case, separators or ``_NOSYS``: ``Jet.PT`` and ``jet_pt`` are the same."""
    return _NOMINAL.sub("", name).translate(_SEPARATORS).lower()


@dataclass(frozen=True)
class Collection:
    name: str
    fields: dict[str, str]
    """Field name to full column name."""

    @cached_property
    def _simplified(self) -> dict[str, str]:
        return {simplified(field): column for field, column in reversed(self.fields.items())}

    def find(self, field: str) -> str | None:
        """The column of a field, in any of its spellings.

        An exact match wins, so ``pt`` is taken before ``PT``. Users of coffea's Delphes schema
        have both, and scale the first.
        """
        for spelling in families.SPELLINGS.get(field, (field,)):
            if column := self.fields.get(spelling) or self._simplified.get(simplified(spelling)):
                return column
        return None

    @property
    def has_direction(self) -> bool:
        return any(map(self.find, ("phi", "py", "sin_phi")))

    def need(self, *fields: str) -> str:
        """The column of the first of these fields that exists."""
        for field in fields:
            if column := self.find(field):
                return column
        raise PairtonError(
            f"{self.name} has no {' or '.join(fields)} branch, only {listing(self.fields)}; "
            "add it or choose another collection"
        )


class BranchNames:
    """The columns of one tree, or of one array of events."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns = list(columns)
        self.family = families.family_of(self.columns)
        self._nominal = {_NOMINAL.sub("", column): column for column in self.columns}

    @cached_property
    def _simplified(self) -> dict[str, str]:
        return {simplified(column): column for column in reversed(self.columns)}

    def find(self, name: str, collection: Collection | None = None) -> str | None:
        """A column by its field name in a collection, or by its full name in any spelling."""
        if collection and (column := collection.fields.get(name) or collection.find(name)):
            return column
        return name if name in self.columns else self._simplified.get(simplified(name))

    def starting_with(self, prefix: str) -> Collection:
        """The columns whose names start with a prefix such as ``jet_``, in any case."""
        members = [name for name in self._nominal if name.lower().startswith(prefix.lower())]
        members.sort(key=lambda name: name.startswith(prefix))  # the exact case overwrites
        fields = {name[len(prefix) :].lstrip("._"): self._nominal[name] for name in members}
        return Collection(prefix.rstrip("._"), fields)

    @cached_property
    def prefixes(self) -> dict[str, str]:
        """The name of everything that has a pT or a px, and the prefix of its columns."""
        matches = (re.fullmatch(r"(.+?)p[tx]", name, re.IGNORECASE) for name in self._nominal)
        found = {match[1] for match in matches if match}
        counters = {prefix for prefix in found if prefix[0] == "n" and prefix[1:] in found}
        return {prefix.rstrip("._"): prefix for prefix in sorted(found - counters, reverse=True)}

    def first_of(self, names: Iterable[str]) -> Collection | None:
        """The first of these collections that exists, whatever its case."""
        known = {simplified(name): prefix for name, prefix in self.prefixes.items()}
        prefix = next((known[name] for name in map(simplified, names) if name in known), None)
        return self.starting_with(prefix) if prefix else None

    def collection(self, name: str, chosen_by: str) -> Collection:
        """The collection that a user named with the option `chosen_by`."""
        if prefix := self.prefixes.get(name.rstrip("._")):
            return self.starting_with(prefix)
        if collection := self.first_of([name]):
            return collection
        known = sorted(self.prefixes, key=lambda other: chosen_by[:3] not in other.lower())
        raise PairtonError(
            f"no collection {name}; give {option(chosen_by)} one of {listing(known)}"
        )

    def jets(self, name: str | None) -> Collection:
        """The jets that the user named, or else the only collection that can be meant."""
        if name is not None:
            return self.collection(name, "jets")
        if usual := self.first_of(["jet", "jets"]):
            return usual
        jets = [name for name in self.prefixes if "jet" in name.lower()]
        jets = [name for name in jets if name.rpartition(".")[0] not in jets]  # Jet.ActiveArea_pt
        jets = [name for name in jets if self.collection(name, "jets").has_direction]
        likely = [name for name in jets if not families.NOT_SMALL_JETS.search(name)]
        if len(likely) == 1:
            return self.collection(likely[0], "jets")
        if not self.prefixes:
            raise PairtonError("no jets found; branches like Jet.PT, Jet_pt or jet_pt are needed")
        raise PairtonError(
            f"choose the jets with {option('jets')}, from {listing(jets or self.prefixes)}"
        )

    def counter(self, collection: Collection) -> str | None:
        """The column that counts a collection's objects, such as ``njet`` or ``jet_n``."""
        singular = simplified(collection.name).removesuffix("s")
        names = (pattern.format(singular) for pattern in families.COUNTERS)
        return next(filter(None, map(self._simplified.get, names)), None)
