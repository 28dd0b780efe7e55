"""vector's formulas, on torch tensors.

vector writes them out in SymPy, and SymPy turns them into torch calls. So one definition serves the
CPU, the GPU and the ONNX graph. Four-momenta are tensors [4, ...] of px, py, pz and E.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy
import torch
import vector

_FUNCTIONS = {name: getattr(torch, name) for name in ("sin", "cos", "sinh", "exp", "sqrt")}


def _compile(
    formulas: Callable[..., list[Any]], *vectors: str
) -> Callable[..., list[torch.Tensor]]:
    """Each of `vectors` names the coordinates of one argument of `formulas`."""
    symbols = [
        {name: sympy.Symbol(f"{name}_{i}", real=True) for name in names.split()}
        for i, names in enumerate(vectors)
    ]
    expressions = formulas(*(vector.MomentumSympy4D(**coordinates) for coordinates in symbols))
    arguments = [list(coordinates.values()) for coordinates in symbols]
    return sympy.lambdify(arguments, expressions, [_FUNCTIONS, "math"], docstring_limit=0)


_POLAR, _CARTESIAN = "pt eta phi mass", "px py pz E"

cartesian = _compile(lambda a: [a.px, a.py, a.pz, a.E], _POLAR)
separation = _compile(lambda a, b: [a.deltaeta(b), a.deltaphi(b), a.deltaR(b)], _POLAR, _POLAR)
squares = _compile(lambda a: [a.mass2, a.pt2], _CARTESIAN)
