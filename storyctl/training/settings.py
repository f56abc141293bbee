"""The settings of training as a whole (`train`) and of its stages (`mle`, `rl`)."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from storyctl.options import LISTED, Options

Share = Annotated[float, Field(ge=0, lt=1)]
StageName = Literal["mle", "rl"]


class TrainOptions(Options):
    """The `train` settings. `objective` takes the place of the usual one in its own stage.

    The `paper` defaults leave out the decoder's tuned settings, and do not `standardise` features.
    """

    run: Path | None = None
    warm_start: Path | None = None
    features: Path | None = None
    stages: Annotated[tuple[StageName, ...], LISTED] | None = Field(None, min_length=1)
    objective: str | None = None
    defaults: Literal["tuned", "paper"] = "tuned"
    standardise: bool | None = None
    split: str = "train"
    validation_split: str = "val"
    max_sentences: int = Field(6, ge=1)
    hold_out: float = Field(0.1, gt=0, lt=1)
    steps: int | None = Field(None, ge=0)
    seed: int = Field(0, ge=0, lt=2**63)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    checkpoint_seconds: float = Field(120, ge=0)
    track: Annotated[tuple[Literal["tensorboard", "wandb"], ...], LISTED] = ()


class StageOptions(Options):
    """The loop's settings for one stage: its batches, optimiser, schedule and limits.

    Defaults are those of Hu et al. 2020. Those that are None follow the data's size.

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


class RlOptions(StageOptions):
    """The settings that every objective of the `rl` stage has: its rewards, and how it samples.

    `guard` ends a stage that has collapsed. `block_ngrams` acts on greedy rollouts, which stand for
    the search at test time, and never on samples.
    """

    USUAL_BATCH: ClassVar[int] = 16

    rate: float = Field(1e-4, gt=0, le=1e6)
    decay: float = Field(0.8, gt=0, le=1)
    select: str = "reward"
    rewards: Annotated[tuple[str, ...], LISTED] = ()
    temperature: float = Field(1.0, gt=0)
    max_length: int = Field(30, ge=1)
    min_length: int = Field(0, ge=0)
    soft_length: int | None = Field(None, ge=0)
    block_ngrams: int = Field(0, ge=0)
    guard: bool = True

    @field_validator("min_length")
    @classmethod
    def _within_max_length(cls, length: int, info: ValidationInfo) -> int:
        if length > info.data.get("max_length", length):
            raise ValueError("It must not exceed rl.max_length")
        return length


STAGE_OPTIONS: dict[str, type[StageOptions]] = {"mle": StageOptions, "rl": RlOptions}
"""The stages in their order, each with the base of its objectives' options."""
