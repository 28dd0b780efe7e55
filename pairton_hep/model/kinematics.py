"""vector's formulas, on torch tensors.

vector writes them out in SymPy, and SymPy turns them into torch calls. So one definition serves the
CPU, the GPU and the ONNX graph. Four-momenta are tensors [4, ...] of px, py, pz and E.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
import vector
from torch import Tensor

from pairton_hep.model.combinations import Tables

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
    return sympy.lambdify(arguments, expressions, [_FUNCTIONS, "math"], cse=True, docstring_limit=0)


_POLAR, _CARTESIAN = "pt eta phi mass", "px py pz E"

cartesian = _compile(lambda a: [a.px, a.py, a.pz, a.E], _POLAR)
separation = _compile(lambda a, b: [a.deltaeta(b), a.deltaphi(b), a.deltaR(b)], _POLAR, _POLAR)
squares = _compile(lambda a: [a.mass2, a.pt2], _CARTESIAN)


def log_gev(square: Tensor) -> Tensor:
    """log(x / GeV) − 4.5, given x squared. It is near zero at the mass of the W."""
    return square.clamp(min=1.0).log_().mul_(0.5).sub_(4.5)


def mass_pull(mass2: Tensor, nominal: float) -> Tensor:
    """A mass's distance from a resonance's, in units of about three resolutions.

    Reconstructed masses peak about 4% below the nominal one.
    """
    return mass2.clamp(min=1.0).log_().mul_(1.5).sub_(3 * math.log(0.96 * nominal))


def with_peak(pull: Tensor) -> list[Tensor]:
    """A pull, and a peak where it is zero: 3 / (1 + 4 pull²) − 1."""
    return [pull, (pull * pull).add_(0.25).reciprocal_().mul_(0.75).sub_(1)]


def mass_features(mass2: Tensor, nominal: float) -> list[Tensor]:
    return with_peak(mass_pull(mass2, nominal))


@dataclass(frozen=True)
class Kinematics:
    """What both methods make their features from. Quantities of pairs are [pairs, batch]."""

    jets: Tensor
    """[5, tokens, batch]: pt, eta, phi, mass and the b-tag."""
    momenta: Tensor
    """[4, tokens, batch]"""
    d_eta: Tensor
    d_phi: Tensor
    d_r: Tensor
    pair_mass2: Tensor
    pair_pt2: Tensor

    @cached_property
    def total(self) -> Tensor:
        """[4, 1, batch]: the sum of all momenta."""
        return self.momenta.sum(1, keepdim=True)

    @classmethod
    def of(cls, jets: Tensor, tables: Tables) -> Kinematics:
        momenta = torch.stack(cartesian(jets[:4]))
        first, second = (jets[:4].index_select(1, side) for side in (tables.row, tables.column))
        both = momenta.index_select(1, tables.row) + momenta.index_select(1, tables.column)
        return cls(jets, momenta, *separation(first, second), *squares(both))
