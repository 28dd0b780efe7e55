"""Every option of a reconstruction, declared once.

The commands' flags, and the keywords of `Pairton.load`, of a call and of `PairtonProcessor`, all
come from these classes. ``pt_min`` in Python is ``--pt-min`` on the command line.
"""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pairton_hep.common.errors import option
from pairton_hep.common.settings import Settings

Decoder = Literal["joint", "iterative"]
Precision = Literal["float32", "float16", "bfloat16"]

_COMPARISONS: dict[str, Callable[[Any, float], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_FIELD = r"[A-Za-z_][\w./]*"
_CUT = re.compile(
    rf"(?:abs\((?P<inside>{_FIELD})\)|\|(?P<barred>{_FIELD})\||(?P<plain>{_FIELD}))"
    rf"(?P<comparison>{'|'.join(_COMPARISONS)})(?P<number>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"
)


@dataclass(frozen=True)
class Cut:
    """A requirement on one field of the jets or leptons, such as ``jetId>=6``."""

    field: str
    comparison: str
    number: float
    absolute: bool = False

    @classmethod
    def parse(cls, text: str) -> Cut:
        if not (match := _CUT.fullmatch(re.sub(r"\s*([<>=!()|]+)\s*", r"\1", text.strip()))):
            raise ValueError(
                f"{text!r} should be a field, a comparison and a number, such as 'jetId>=6' or "
                "'abs(eta)<2.4'; give each cut on its own"
            )
        field = match["plain"] or match["inside"] or match["barred"]
        return cls(field, match["comparison"], float(match["number"]), not match["plain"])

    def passes(self, values: Any) -> Any:
        return _COMPARISONS[self.comparison](abs(values) if self.absolute else values, self.number)

    def __str__(self) -> str:
        field = f"abs({self.field})" if self.absolute else self.field
        return f"{field}{self.comparison}{self.number:g}"


def _one_or_several(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


def _checked_cuts(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        Cut.parse(text)
    return texts


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_several)]
Cuts = Annotated[Names, AfterValidator(_checked_cuts)]
NameOrPath = Annotated[str, BeforeValidator(_as_text)]


def declare(default: Any, description: str, metavar: str | None = None, **limits: Any) -> Any:
    """A field with its help text. `limits` are pydantic's, such as ``gt=0``."""
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **limits)


class InputOptions(Settings):
    """What to read, and which jets and leptons to use."""

    keys_are_options = True

    tree: str | None = declare(None, "The tree, if the file has several.", "NAME")
    jets: str | None = declare(None, "The jet collection, if the tree has several.", "NAME")
    unit: Literal["GeV", "MeV"] = declare("GeV", "Of the input. Cuts and outputs are in GeV.")
    pt_min: float | None = declare(
        None, "Jet cut, in GeV; by default the model's, 25.", ge=0, allow_inf_nan=False
    )
    eta_max: float | None = declare(None, "Jet cut; by default the model's, 2.5.", gt=0)
    btag: str | None = declare(None, "The b-tagger, or 'none' to go without.", "BRANCH")
    btag_min: float | None = declare(
        None, "A jet is tagged if its score is at least this.", "X", allow_inf_nan=False
    )
    btag_bit: int | None = declare(
        None, "The bit of a bit mask; for Delphes, 0 by default.", "N", ge=0, le=31
    )
    tagger: NameOrPath | None = declare(
        None, "Likelihood ratios, from pairton-hep calibrate.", "FILE"
    )
    fatjets: str | None = declare(
        None, "Large-radius jets, which may stand for a W or a top. It implies --partial.", "NAME"
    )
    fatjet_radius: float = declare(0.8, "The radius of those jets.", "R", gt=0, le=2)
    leptons: Names = declare((), "A lepton collection; repeat for more.", "NAME")
    met: str | None = declare(None, "The missing momentum.", "NAME")
    jet_cut: Cuts = declare((), "A cut on the jets, such as 'jetId>=6'; repeat for more.", "CUT")
    lepton_cut: Cuts = declare((), "A cut on the leptons, such as 'pt>15'; repeat for more.", "CUT")
    default_cuts: bool = declare(
        True, "Apply the file's quality flags, and leave out jets that are isolated leptons."
    )

    @model_validator(mode="after")
    def _one_way_to_tag(self) -> Self:
        if self.btag_min is not None and self.btag_bit is not None:
            raise ValueError(
                f"give {option('btag_min')} for a score or {option('btag_bit')} for a bit mask, "
                "not both"
            )
        return self

    def updated(self, **changes: Any) -> Self:
        """A copy with those of the changes that are not None. A new way to tag replaces the old."""
        ways = dict.fromkeys(("btag_min", "btag_bit"))
        if any(changes.get(way) is not None for way in ways):
            return Settings.updated(self.model_copy(update=ways), **changes)
        return super().updated(**changes)


class Options(InputOptions):
    """All options: what to read, which model to run on it, and how."""

    model: NameOrPath = declare(
        "ttbar", "ttbar, ttbar-anymass, ttbar-ljets, tth or a weight file.", "NAME|PATH"
    )
    decoder: Decoder | None = declare(
        None, "The method: joint is ours, and the default; iterative is the paper's."
    )
    device: str = declare("auto", "auto takes a GPU if there is a usable one.", "auto|cpu|cuda")
    precision: Precision = declare(
        "float32",
        "Of the layers. The shorter ones need hardware that has them, and move a few results.",
    )
    threads: int | None = declare(None, "Cores to use; by default all that this job has.", ge=1)
    partial: bool = declare(False, "One top is an answer too, from three jets up.")
    top_k: int = declare(0, "Also give so many runners-up.", "N", ge=0, le=50)
    tagged_b: bool = declare(False, "Give b-quarks tagged jets only.")
    fit: bool = declare(False, "Add a kinematic fit's mass and chi-squared.")
    fit_stochastic: float = declare(
        1.0, "In the fit, a jet's relative resolution is S / sqrt(pT / GeV) ⊕ C.", "S", ge=0, le=10
    )
    fit_constant: float = declare(0.07, "The C of that resolution.", "C", gt=0, le=1)
    truth: bool = declare(False, "In simulation, add whether each candidate is right.")
