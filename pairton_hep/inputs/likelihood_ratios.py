"""The file that ``calibrate`` writes: from any per-jet scores to log likelihood ratios.

It holds two small classifiers of a jet's origin. One sees pT, η and the mass, and the other sees
the scores as well. The difference of their logits is what the scores add, so nothing that the
network can see for itself counts twice.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from pairton_hep.common.errors import PairtonError, first_line, option
from pairton_hep.common.settings import Settings
from pairton_hep.inputs.events import RATIOS, Array, Events
from pairton_hep.options import InputOptions

FORMAT_VERSION = 1
LARGEST_RATIO = 7.0
KINEMATIC_FEATURES = 3

Matrix = tuple[tuple[float, ...], ...]


class Classifier(Settings):
    """One hidden layer with ReLU. Its logits are those of b-jet and spare jet, against W quark."""

    hidden: Matrix
    """[features + 1, width]; the last row is the bias."""
    out: Matrix
    """[width + 1, 2]"""

    def logits(self, features: Any, as_array: Any = np.asarray) -> Any:
        """[..., 2] from [..., features]. Given `as_array`, it works on tensors too."""
        hidden, out = (as_array(np.array(m, np.float32)) for m in (self.hidden, self.out))
        activations = features @ hidden[:-1] + hidden[-1]
        return activations.clip(min=0) @ out[:-1] + out[-1]


def features_of(
    pt: Any, eta: Any, mass: Any, btag: Any, scores: Sequence[Any], knots: Matrix, log: Any = np.log
) -> list[Any]:
    """The classifiers' inputs, the kinematic ones first. Given `log`, it works on tensors too.

    A score becomes a ramp from -1 to 1 between each two of its knots, so its scale does not matter.
    """
    pt = pt.clip(min=1.0)
    features = [
        (1.5 * log(pt / 60)).clip(-2, 4),
        abs(eta).clip(max=5) - 1,
        (12 * mass / pt).clip(0, 6) - 1.7,
        btag,
    ]
    for values, edges in zip(scores, knots, strict=True):
        features += [((values - a) * (2 / (b - a))).clip(0, 2) - 1 for a, b in pairwise(edges)]
    return features


class TaggerCalibration(Settings):
    format_version: Literal[1] = 1
    scores: tuple[str, ...]
    """The fields of the jets."""
    knots: Matrix
    """For each score, some of its quantiles."""
    btag: str = "none"
    """The yes/no tag that was calibrated with them, and how it is read."""
    btag_min: float | None = None
    btag_bit: int | None = None
    with_scores: Classifier
    without_scores: Classifier
    made_from: dict[str, Any] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _check(self) -> Self:
        steps = [np.diff(knots) for knots in self.knots]
        features = KINEMATIC_FEATURES + 1 + sum(map(len, steps))
        sound = len(self.knots) == len(self.scores) and all(np.all(step > 0) for step in steps)
        for model, inputs in (
            (self.with_scores, features),
            (self.without_scores, KINEMATIC_FEATURES),
        ):
            hidden, out = np.array(model.hidden), np.array(model.out)
            sound &= hidden.shape == (inputs + 1, len(out) - 1) and out.shape[1:] == (2,)
            sound &= bool(np.isfinite(hidden).all() and np.isfinite(out).all())
        if not sound:
            raise ValueError("its numbers do not fit together")
        return self

    @staticmethod
    def load(name: str) -> TaggerCalibration:
        if not Path(name).is_file():
            raise PairtonError(
                f"{option('tagger')}: no file {name}; make one with pairton-hep calibrate"
            )
        return _load(Path(name).resolve(), Path(name).stat().st_mtime_ns)

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def with_its_tag(self, options: InputOptions) -> InputOptions:
        """The options, with the yes/no tag that was calibrated unless the user names another."""
        if options.btag is not None:
            return options
        return options.model_copy(
            update={"btag": self.btag, "btag_min": self.btag_min, "btag_bit": self.btag_bit}
        )

    def features(
        self, pt: Any, eta: Any, mass: Any, btag: Any, scores: Sequence[Any], log: Any = np.log
    ) -> list[Any]:
        return features_of(
            pt, eta, mass, btag * float(self.btag != "none"), scores, self.knots, log
        )

    def ratios_of(self, features: Any, as_array: Any = np.asarray) -> Any:
        """[..., 2], from stacked `features`."""
        known = self.without_scores.logits(features[..., :KINEMATIC_FEATURES], as_array)
        ratios = self.with_scores.logits(features, as_array) - known
        return ratios.clip(-LARGEST_RATIO, LARGEST_RATIO)

    def ratios(self, events: Events, scores: Sequence[Array]) -> dict[str, Array]:
        """Both ratios of each jet. They are 0 where a score is NaN: that says nothing."""
        pt, eta, mass, btag = (
            events.jets[k].astype(np.float32, copy=False) for k in ("pt", "eta", "mass", "btag")
        )
        with np.errstate(all="ignore"):
            features = np.stack(
                self.features(pt, eta, mass, btag, [s.astype(np.float32) for s in scores])
            )
            ratios = np.nan_to_num(self.ratios_of(features.T), copy=False)
        return dict(zip(RATIOS, np.ascontiguousarray(ratios.T), strict=True))


@lru_cache(maxsize=8)
def _load(path: Path, _modified: int) -> TaggerCalibration:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format_version", 1) != FORMAT_VERSION:
            raise PairtonError(
                f"has format version {content['format_version']}; upgrade pairton-hep"
            )
        return TaggerCalibration.parse(content)
    except (ValueError, RecursionError) as error:
        raise PairtonError(
            f"{path} is not a file from pairton-hep calibrate ({first_line(error)})"
        ) from None
