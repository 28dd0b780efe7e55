"""The shape of a network, for each of the two methods."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from pairton_hep.common.settings import Settings

Activation = Literal["silu", "hardswish"]
Operation = Literal[
    "exchange",
    "triangle_outgoing",
    "triangle_incoming",
    "triangle_starting",
    "triangle_ending",
    "pair_transition",
    "attention",
    "biased_attention",
    "single_transition",
]


class NetworkConfig(Settings):
    single: int = Field(gt=0)
    """Width of the representation of each jet."""
    pair: int = Field(gt=0)
    """Width of the representation of each pair of jets."""
    blocks: int = Field(ge=0, le=64)
    heads: int = Field(default=4, gt=0)
    """Of each attention layer."""
    max_jets: int = Field(default=16, gt=0, le=24)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.single % self.heads or self.pair % self.heads:
            raise ValueError("the widths must be multiples of the number of heads")
        return self


class PaperConfig(NetworkConfig):
    """The defaults are the paper's size (appendix B); the alternatives are its ablations (C)."""

    single: int = Field(default=128, gt=0)
    pair: int = Field(default=64, gt=0)
    blocks: int = Field(default=4, ge=0, le=64)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Of rows and columns, in the triangle operations. The paper's long training has 0.25."""
    architecture: Literal["pairformer", "attention_bias", "transformer"] = "pairformer"
    schedule: Literal["paper", "one_shot", "stepwise"] = "paper"
    """The decoder's passes through the network. For ttbar: three, one or four."""


class JointConfig(NetworkConfig):
    single: int = Field(default=32, gt=0)
    pair: int = Field(default=16, gt=0)
    blocks: int = Field(default=2, ge=0, le=64)
    operations: tuple[Operation, ...] = ("exchange",)
    """What each block does, in order: message passing (``exchange``), or the pairformer's steps."""
    paper_io: bool = False
    """Take the paper's inputs and keep both directions of each pair. Otherwise the inputs are
    invariant under rotation about the beam and under reflection, and each pair is stored once."""
    activation: Activation = "hardswish"
    """Hardswish has nearly the shape of SiLU, and costs a sixth as much on a CPU."""
    candidate: int = Field(default=16, gt=0)
    """Width of the head that scores every candidate."""
    shortlist: int = Field(default=4, ge=0, le=256)
    """How many of the best assignments are reranked; 0 for none."""
    second_look: int = Field(default=64, gt=0)
    """Width of the head that reranks them."""
    rerank_above: float = Field(default=0.01, ge=0, le=1)
    """Rerank only the events whose second-best assignment is more probable than this."""
    redistribute: bool = True
    """Reranking only moves probability within the shortlist, so that it can be skipped."""
    context: bool = True
    """Take a calibrated tagger's likelihood ratios, and the jet cuts, as inputs."""
    searched_jets: int | None = Field(default=12, gt=0)
    """In busier events, only so many jets are made into candidates."""
    partial: bool = False
    """Whether it was trained on events with too few jets for the whole final state."""
    large_jets: bool = False
    """Whether it was trained for large-radius jets."""


PRESETS: dict[str, NetworkConfig] = {
    "default": JointConfig(),
    "wide": JointConfig(
        single=64, pair=32, blocks=3, candidate=24, shortlist=6, second_look=96, activation="silu"
    ),
    "paper": PaperConfig(),
}
