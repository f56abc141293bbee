"""The settings of training as a whole (`train`) and of its stages (`mle`, `rl`)."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from storyctl.options import LISTED, Options

Share = Annotated[float, Field(ge=0, lt=1)]


class TrainOptions(Options):
    run: Path | None = None
    warm_start: Path | None = None
    features: Path | None = None
    stages: Annotated[tuple[Literal["mle", "rl"], ...], LISTED] | None = Field(None, min_length=1)
    split: str = "train"
    validation_split: str = "val"
    max_sentences: int = Field(6, ge=1)
    hold_out: float = Field(0.1, gt=0, lt=1)
    steps: int | None = Field(None, ge=0)
    seed: int = Field(0, ge=0, lt=2**63)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    checkpoint_seconds: float = Field(120, ge=0)


class StageOptions(Options):
    """Defaults are those of Hu et al. 2020. Those that are None follow the data's size.

    The rate is multiplied by `decay` whenever a validation fails to beat the one before. With
    `decay_after` it is so only after that many without a new best, whose weights then return.
    `warm_up` is the share of the stage over which it rises, and `anneal` takes it down to zero.
    Weight decay that is not `decoupled` joins the gradient, as in plain Adam. A `clip` of 0 is off.
    Each process takes its share of a batch in `accumulate` parts, to save memory.
    """

    USUAL_BATCH: ClassVar[int] = 32

    batch_size: int | None = Field(None, ge=1)
    accumulate: int = Field(1, ge=1)
    rate: float = Field(2e-4, gt=0, le=1e6)
    decay: float = Field(0.5, gt=0, le=1)
    decay_after: int | None = Field(None, ge=1)
    warm_up: Share = 0.0
    anneal: bool = False
    betas: tuple[Share, Share] = (0.9, 0.999)
    amsgrad: bool = True
    weight_decay: float = Field(0.0, ge=0)
    decoupled: bool = True
    clip: float = Field(5.0, ge=0)
    patience: int = Field(10, ge=1)
    epochs: int = Field(100, ge=1)
    steps: int | None = Field(None, ge=0)
    validate_every: int | None = Field(None, ge=1)
    select: str = "loss"
    keep: Literal["best", "last"] = "best"


class MleOptions(StageOptions):
    """`normalise` names what the batch's negative log-likelihood is divided by."""

    normalise: Literal["sentences", "tokens"] = "sentences"


class RlOptions(StageOptions):
    """The loss is `mle_weight` times the likelihood's plus `rl_weight` times the policy gradient's.

    `normalise` divides both by their sentences, both by their tokens, or, as the released code
    does, only the policy gradient's by its tokens. A learned reward and the decoder each take
    `turn` updates at a time. `guard` ends a stage that has collapsed. `block_ngrams` acts on the
    greedy baseline, which stands for the search at test time, and never on samples.
    `passes`, `ratio_clip` and `kl_weight` are GRPO's.
    """

    USUAL_BATCH: ClassVar[int] = 16

    rate: float = Field(1e-4, gt=0, le=1e6)
    decay: float = Field(0.8, gt=0, le=1)
    select: str = "reward"
    rewards: Annotated[tuple[str, ...], LISTED] = ()
    objective: Literal["reinforce", "grpo"] = "reinforce"
    baseline: Literal["mean", "greedy", "critic"] = "mean"
    samples: int | None = Field(None, ge=1, le=1000)
    mle_weight: float = Field(1.0, ge=0)
    rl_weight: float = Field(1.0, ge=0)
    normalise: Literal["sentences", "tokens", "rl-tokens"] = "sentences"
    temperature: float = Field(1.0, gt=0)
    max_length: int = Field(30, ge=1)
    min_length: int = Field(0, ge=0)
    soft_length: int | None = Field(None, ge=0)
    block_ngrams: int = Field(0, ge=0)
    passes: int = Field(2, ge=1, le=100)
    ratio_clip: float = Field(0.2, gt=0, lt=1)
    kl_weight: float = Field(0.04, ge=0)
    turn: int = Field(50, ge=1)
    guard: bool = True

    @property
    def group_size(self) -> int:
        """H, the stories sampled for each input."""
        return self.samples or (5 if self.baseline == "mean" else 1)

    @field_validator("baseline")
    @classmethod
    def _the_groups_own(cls, baseline: str, info: ValidationInfo) -> str:
        if baseline != "mean" and info.data.get("objective") == "grpo":
            raise ValueError("GRPO's baseline is the group's mean")
        return baseline

    @field_validator("samples")
    @classmethod
    def _enough_for_a_mean(cls, samples: int | None, info: ValidationInfo) -> int | None:
        if samples == 1 and info.data.get("baseline") == "mean":
            raise ValueError("One sample is its own mean: take more, or set rl.baseline=greedy")
        return samples

    @field_validator("min_length")
    @classmethod
    def _within_max_length(cls, length: int, info: ValidationInfo) -> int:
        if length > info.data.get("max_length", length):
            raise ValueError("It must not exceed rl.max_length")
        return length
