"""Give candidates the vector behaviour that adds to the user's jets."""

from __future__ import annotations

from functools import cache
from typing import Any

import awkward as ak
import numpy as np
import vector

_VECTOR = "Momentum4D"
WITH_CHARGE = "PtEtaPhiMCandidate"
_COFFEA_VECTORS = ("PtEtaPhiMLorentzVector", WITH_CHARGE, "LorentzVector")


class _VectorBehavior(dict[Any, Any]):
    """vector's behaviours hold lambdas, which coffea's executors cannot pickle. This copy can."""

    def __reduce__(self) -> tuple[Any, ...]:
        return vector_behavior, ()


def _with_other_vectors(ufunc: Any, method: str, inputs: Any, keywords: Any) -> Any:
    """Add or subtract a candidate and any other four-vector, such as one of coffea's."""
    if ufunc not in (np.add, np.subtract) or not all(isinstance(x, vector.Lorentz) for x in inputs):
        return NotImplemented
    fields = {
        name: ufunc(*(getattr(x, generic) for x in inputs))
        for name, generic in (("px", "x"), ("py", "y"), ("pz", "z"), ("E", "t"))
    }
    return ak.zip(fields, with_name=_VECTOR, behavior=vector_behavior())


@cache
def vector_behavior() -> _VectorBehavior:
    behavior = _VectorBehavior(vector.backends.awkward.behavior)
    behavior[np.ufunc, _VECTOR] = _with_other_vectors
    return behavior


def vector_type(behavior: Any) -> tuple[str, Any]:
    """The record name and behaviour of candidates: coffea's for NanoEvents, else vector's.

    coffea's vectors add only to certain others, which differ between its schemas.
    """
    for name in _COFFEA_VECTORS:
        if (np.add, name, "Jet") in (behavior or ()):
            return name, behavior
    return _VECTOR, vector_behavior()
