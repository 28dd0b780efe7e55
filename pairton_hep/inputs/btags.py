"""Choose the b-tagger, and turn its values into yes or no."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.inputs import families
from pairton_hep.inputs.branch_names import BranchNames, Collection, simplified
from pairton_hep.inputs.columns import Fetch, Lists
from pairton_hep.inputs.events import Array
from pairton_hep.options import InputOptions

GIVEN_TAGS = "the b-tag array"
"""The column under which tags that a user worked out join the others."""

_FEWEST_SCORES = 50  # so many jets do not all have the same score by chance
_FEWEST_TAGS = 1_000  # nor are so many all untagged


def usual_tag(jets: Collection) -> str | None:
    """The column that is taken for the tag if the user names none."""
    return next(filter(None, map(jets.find, families.YES_OR_NO_TAGS)), None)


@dataclass(frozen=True)
class Tagger:
    column: str | None
    """None to treat every jet as untagged."""
    threshold: float | None
    bit: int | None

    @classmethod
    def choose(
        cls,
        names: BranchNames,
        jets: Collection,
        options: InputOptions,
        offer: Callable[[], list[str]],
    ) -> Self:
        """`offer` lists the columns to suggest if the choice is open."""
        wanted = options.btag
        if wanted is not None and wanted.lower() == "none":
            return cls(None, None, None)
        column = usual_tag(jets) if wanted is None else names.find(wanted, jets)
        if column is None:
            problem = f"no branch {wanted}; " if wanted else ""
            raise PairtonError(problem + advice(jets, offer()))
        bit = options.btag_bit
        is_mask = column == jets.fields.get(names.family.bit_mask or "")
        if is_mask and bit is None and options.btag_min is None:
            bit = 0
        return cls(column, options.btag_min, bit)

    def __str__(self) -> str:
        if self.threshold is not None:
            return f"{self.column} >= {self.threshold:g}"
        return f"bit {self.bit} of {self.column}" if self.bit is not None else self.column or "none"

    def tags(self, values: Array, real: Array) -> Array:
        """Whether each jet is tagged. Jets that are not `real` are padding, and hold anything."""
        if values.dtype == bool:
            return values
        if self.threshold is not None:
            return values >= self.threshold
        values = np.where(real & np.isfinite(values), values, 0)
        if self.bit is None:
            if np.any((values != 0) & (values != 1)):
                raise PairtonError(
                    f"{self.column} holds more than 0 and 1; give {option('btag_min')} if it is a "
                    f"score or a level, or {option('btag_bit')} if it is a bit mask"
                )
            return values == 1
        if np.any(values < 0) or (values.dtype.kind == "f" and np.any(values != np.floor(values))):
            raise PairtonError(
                f"{self.column} is not a bit mask; give its threshold with {option('btag_min')}"
            )
        return (values.astype(np.int64) >> self.bit) & 1 == 1

    def is_unfilled(self, values: Array, *, whole_sample: bool) -> bool:
        """Whether the real jets' `values` are those of a branch that was never filled.

        Some events may well have no tag. That is suspect only in a `whole_sample`.
        """
        if self.column == GIVEN_TAGS or len(values) < _FEWEST_SCORES or _varies(values):
            return False
        return values[0] != 0 or (whole_sample and len(values) >= _FEWEST_TAGS)


def _varies(values: Array) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() != finite.max())


def usable_taggers(
    columns: Iterable[str], jets: Collection, family: families.Family, fetch: Fetch
) -> list[str]:
    """The per-jet columns that are named like b-taggers, and are neither truth nor unfilled."""
    found, stem = [], simplified(jets.name)
    for column in columns:
        start = re.search(rf"(?:^|\.){re.escape(jets.name)}[._]?", column, re.IGNORECASE)
        field = column[start.end() :] if start and stem else ""
        if not re.search(family.taggers, field, re.IGNORECASE):
            continue
        if families.TRUTH.search(field) or re.search(family.not_taggers, field):
            continue
        try:
            values = Lists.of(fetch(column), column).values
        except PairtonError:
            continue
        if len(values) < _FEWEST_SCORES or _varies(values):
            found.append(column)
    return sorted(found, key=lambda column: ("btag" not in column.lower(), column))


def advice(jets: Collection, taggers: list[str]) -> str:
    if not taggers:
        return (
            f"{jets.name} has no b-tag; name one with {option('btag')}, or use "
            f"{option('btag', 'none')} to go without"
        )
    return (
        f"choose a b-tagger with {option('btag')} and its threshold with {option('btag_min')}, "
        f"from {listing(taggers, 20)}; or use {option('btag', 'none')} to go without"
    )
