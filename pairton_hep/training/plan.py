"""How long to train, and how far a run has come."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from pairton_hep.common.settings import Settings
from pairton_hep.inputs.selection import Selection
from pairton_hep.options import InputOptions


class Plan(Settings):
    """How to train. The run ends at whichever of its limits comes first.

    Without `steps`, the other two default to 10 minutes and 30 epochs. A run that only `steps`
    limits is reproducible.
    """

    keys_are_options = True

    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, gt=0)
    epochs: float | None = Field(default=None, gt=0)
    batch_size: int = Field(default=256, gt=0)
    rate: float = Field(default=0.01, gt=0, allow_inf_nan=False)
    optimizer: Literal["muon", "adamw"] = "muon"
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the layers. float16 would need its gradients scaled."""
    vary: bool = False
    """Train for other tag rates, energy scales and jet cuts too."""
    teacher: str | None = None
    """A joint model, whose probabilities replace the true labels."""
    truth_share: float = Field(default=0.0, ge=0, le=1)
    """With a `teacher`, the weight that the true labels keep."""
    own_choices: float = Field(default=0.0, ge=0, le=1)
    """For the paper's method: the share of batches that reveal the network's own choices, right
    or wrong, in place of the truth. The paper's appendix C suggests it."""
    compile: bool = False
    """Compile the pairformer's blocks, which needs a C++ compiler. On a GPU, also replay each step
    as a CUDA graph."""
    seed: int = Field(default=0, ge=0)
    selection: Selection = Selection()
    inputs: InputOptions = InputOptions()


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    epochs: float = 0.0
    events: int = 0
    validations: int = 0
    best_loss: float = float("inf")
    best_step: int = 0

    def fraction(self, plan: Plan) -> float:
        minutes, epochs = (np.inf, np.inf) if plan.steps else (10, 30)
        shares = (
            self.seconds / 60 / (plan.minutes or minutes),
            self.epochs / (plan.epochs or epochs),
            self.step / (plan.steps or np.inf),
        )
        return min(1.0, max(shares))
