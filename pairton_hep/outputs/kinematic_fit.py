"""A kinematic fit of the chosen assignment, for all events at once.

Each jet's four-momentum may be rescaled within its resolution. The resonances that are being
measured, such as the tops, must come out equal in mass. All others, such as the Ws, must have the
mass that the topology gives them. Leptons stay as they are. The neutrino is so poorly known that
the mass of a resonance that holds it is given an uncertainty of its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pairton_hep.inputs.events import Array
from pairton_hep.topology import Topology

if TYPE_CHECKING:
    from pairton_hep.outputs.assignments import Assignments

_STEPS = 8
_LARGEST_STEP = 0.7  # in the log of a jet's scale
_NEUTRINO_RESOLUTION = 0.2  # relative, of a leptonic top's mass
_METRIC = np.array([-1.0, -1.0, -1.0, 1.0])


def _constraints(topology: Topology) -> tuple[Array, Array]:
    """A matrix C and a vector d such that C log(masses) = d, over the resonances with jets."""
    nodes, measured = list(topology.with_jets), topology.measured
    unit = dict(zip(nodes, np.eye(len(nodes)), strict=True))
    known = [i for i in nodes if i not in measured]
    rows = [unit[i] for i in known] + [unit[i] - unit[measured[0]] for i in measured[1:]]
    masses = [np.log(topology.resonances[topology.nodes[i].kind].mass) for i in known]
    return np.reshape(rows, (-1, len(nodes))), np.array(masses + [0.0] * len(measured[1:]))


def fit(assignments: Assignments, stochastic: float, constant: float) -> dict[str, Array]:
    """``fitMass`` and ``fitChi2`` for each row; NaN unless every slot has a small jet.

    The parameters x are the logs of the jets' scales and, last, of a factor on that mass;
    χ² = Σ (x / σ)². Each step solves the problem with the constraints linearised.
    In these variables they are nearly linear already.
    """
    topology, first = assignments.topology, len(assignments.topology.leptons)
    result = {
        name: np.full(len(assignments.jets), np.nan, np.float32) for name in ("fitMass", "fitChi2")
    }
    if not assignments.whole.any():
        return result
    particles = assignments.particles[..., assignments.whole].T  # [events, particles, 4]
    products = (particles * _METRIC) @ particles.mT
    members = np.zeros((len(topology.with_jets), particles.shape[1]))
    for row, node in enumerate(topology.with_jets.values()):
        members[row, [*node.leptons, *(first + slot for slot in node.slots)]] = 1
    variance = stochastic**2 / np.hypot(*particles[:, first:, :2].T).T + constant**2
    variance = np.pad(variance, ((0, 0), (0, 1)), constant_values=_NEUTRINO_RESOLUTION**2)
    has_neutrino = members[:, 1] * (first == 2)
    matrix, target = _constraints(topology)

    def log_masses(x: Array) -> tuple[Array, Array]:
        """[events, resonances], and their derivatives by each x."""
        scales = members * np.exp(np.pad(x[:, :-1], ((0, 0), (first, 0))))[:, None]
        shares = scales * (scales @ products)
        mass2 = np.maximum(shares.sum(2), 1e-6)
        by_neutrino = np.broadcast_to(has_neutrino, mass2.shape)[..., None]
        slopes = np.concatenate([shares[..., first:] / mass2[..., None], by_neutrino], 2)
        return 0.5 * np.log(mass2) + has_neutrino * x[:, -1:], slopes

    x = np.zeros_like(variance)
    for _ in range(_STEPS if len(matrix) else 0):
        values, slopes = log_masses(x)
        jacobian, residual = matrix @ slopes, values @ matrix.T - target
        weighted = jacobian * variance[:, None]
        normal = weighted @ jacobian.mT + 1e-12 * np.eye(len(matrix))
        multipliers = np.linalg.solve(normal, jacobian @ x[..., None] - residual[..., None])
        x += np.clip((weighted.mT @ multipliers)[..., 0] - x, -_LARGEST_STEP, _LARGEST_STEP)

    measured = [list(topology.with_jets).index(position) for position in topology.measured]
    result["fitMass"][assignments.whole] = np.exp(log_masses(x)[0][:, measured].mean(1))
    result["fitChi2"][assignments.whole] = (x**2 / variance).sum(1)
    return result
