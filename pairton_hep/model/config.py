"""The shape of a network."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from pairton_hep.settings import Settings

Operation = Literal[
    "triangle_outgoing",
    "triangle_incoming",
    "triangle_starting",
    "triangle_ending",
    "pair_transition",
    "attention",
    "biased_attention",
    "single_transition",
    "exchange",
]
Precision = Literal["float32", "float16", "bfloat16"]


class ModelConfig(Settings):
    single: int = Field(default=64, gt=0)
    """Width of the representation of each jet."""
    pair: int = Field(default=32, gt=0)
    """Width of the representation of each pair."""
    blocks: int = Field(default=3, ge=0, le=64)
    operations: tuple[Operation, ...] = ("exchange",)
    """What each block does, in order."""
    heads: int = Field(default=4, gt=0)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Of rows and columns, in the triangle operations."""
    paper_io: bool = False
    """Take the paper's inputs, keep both directions of each pair, and predict edges from the
    single representations alone. Otherwise the inputs are invariant under the collider's
    symmetries and each pair is stored once."""
    candidate: int = Field(default=24, gt=0)
    """Width of the head that scores every candidate."""
    shortlist: int = Field(default=6, ge=0, le=256)
    """How many of the best assignments get a second look; 0 for none."""
    second_look: int = Field(default=96, gt=0)
    """Width of the head that takes it."""
    schedule: Literal["paper", "one_shot", "stepwise"] = "paper"
    """The iterative decoder's passes. For ttbar: three, one or four."""
    max_jets: int = Field(default=16, gt=0, le=24)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.single % self.heads or self.pair % self.heads:
            raise ValueError("the widths must be multiples of the number of heads")
        return self


PRESETS = {
    "default": ModelConfig(),
    "paper": ModelConfig(
        single=128,
        pair=64,
        blocks=4,
        operations=(
            "triangle_outgoing",
            "triangle_incoming",
            "triangle_starting",
            "triangle_ending",
            "pair_transition",
            "biased_attention",
            "single_transition",
        ),
        dropout=0.25,
        paper_io=True,
        shortlist=0,
    ),
}
