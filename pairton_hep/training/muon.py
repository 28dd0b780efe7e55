"""Muon (Jordan et al., 2024), the optimizer of the hidden layers' matrices.

torch's own Muon always works in bfloat16, which many CPUs only emulate, and on one matrix at a
time, which is slow for dozens of small ones. This one takes the same steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix of [n, rows, columns] near one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):  # Newton-Schulz steps, with Jordan's coefficients
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised in `dtype`.

    Updates are scaled to the size of AdamW's, so that one learning rate serves both.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.95,
        weight_decay: float = 0.02,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(
            [{"params": alike} for alike in by_shape.values()] or [{"params": []}], defaults
        )
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
            if not matrices:
                continue
            directions = self._nesterov(matrices, group["momentum"])
            if not group["lr"]:
                continue
            updates = orthogonalise(directions.to(self.dtype)).to(directions.dtype).contiguous()
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, updates.unbind(), alpha=group["lr"] * size)

    def _nesterov(self, matrices: list[Tensor], momentum: float) -> Tensor:
        """[n, rows, columns]. The ``_foreach`` calls are one kernel each on a GPU."""
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices if matrix.grad is not None]
        averages = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        return torch.stack(gradients).lerp_(torch.stack(averages), momentum)
