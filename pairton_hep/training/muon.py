"""Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for everything else.

torch has a Muon of its own, but it works in bfloat16, which many CPUs only emulate, and on one
matrix at a time, which is slow for dozens of small ones.
"""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns], rows <= columns, near one."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):  # Newton-Schulz steps, with Jordan's coefficients
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445
        )
    return x


class Optimizer:
    def __init__(self, network: nn.Module, *, muon: bool) -> None:
        self._matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others = []
        for parameter in network.parameters():
            if muon and parameter.ndim == 2 and min(parameter.shape) >= 16:
                self._matrices[parameter.shape].append(parameter)
            else:
                others.append(parameter)
        self._adamw = torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=0.01, fused=True)
        self._momenta = [torch.stack(group).detach() * 0 for group in self._matrices.values()]
        for parameter in network.parameters():  # a step with no gradient makes AdamW's state exist
            parameter.grad = torch.zeros_like(parameter)
        self.step(0.0, 0.0)

    @torch.no_grad()
    def step(self, adamw_rate: float, muon_rate: float) -> None:
        self._adamw.param_groups[0]["lr"] = adamw_rate
        self._adamw.step()
        for (shape, group), momentum in zip(self._matrices.items(), self._momenta, strict=True):
            gradient = torch.stack([p.grad for p in group if p.grad is not None])
            update = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            update = orthogonalise(update.mT).mT if shape[0] > shape[1] else orthogonalise(update)
            for parameter, change in zip(group, update, strict=True):
                # This scale gives updates the size of AdamW's, so that one rate serves both.
                parameter.mul_(1 - muon_rate * _WEIGHT_DECAY).sub_(
                    change, alpha=muon_rate * 0.2 * max(shape) ** 0.5
                )

    def state(self) -> dict[str, Tensor]:
        """The live tensors: save them for a checkpoint, or copy into them to resume."""
        adam = (tensor for state in self._adamw.state.values() for tensor in state.values())
        return {f"optimizer.{i}": tensor for i, tensor in enumerate([*self._momenta, *adam])}
