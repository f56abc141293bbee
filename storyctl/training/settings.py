"""The settings of training as a whole (`train`) and of its stages (`mle`, `rl`)."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from storyctl.options import LISTED, Options

Share = Annotated[float, Field(ge=0, lt=1)]
StageName = Literal["mle", "rl"]


class TrainOptions(Options):
    """The `train` settings."""

    run: Path | None = None
    """The run's folder. The default is under `runs/`, and is named after the settings."""
    warm_start: Path | None = None
    """A run whose vocabulary and best weights to start from, with a new optimiser."""
    features: Path | None = None
    """The feature store. The default is the latest that fits."""
    stages: Annotated[tuple[StageName, ...], LISTED] | None = Field(None, min_length=1)
    """The stages to run. By default they follow from the rewards and the warm start."""
    objective: str | None = None
    """An objective plugin, which takes the place of the usual one in its own stage."""
    defaults: Literal["tuned", "paper"] = "tuned"
    """`paper` leaves out the decoder's tuned defaults, and does not standardise features."""
    standardise: bool | None = None
    """Whether features are standardised. The default follows from `defaults`."""
    split: str = "train"
    """The split to train on."""
    validation_split: str = "val"
    """The split to validate on."""
    max_sentences: int = Field(6, ge=1)
    """The most sentences that are kept of a training paragraph."""
    hold_out: float = Field(0.1, gt=0, lt=1)
    """The share of training albums that is held out where there is no validation split."""
    steps: int | None = Field(None, ge=0)
    """The most steps that each stage takes."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the first weights, the order of the data, dropout and RL's samples."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is mixed on CUDA and else `fp32`. `bf16` is faster on CPUs that have it."""
    checkpoint_seconds: float = Field(120, ge=0)
    """The time between checkpoints."""
    track: Annotated[tuple[Literal["tensorboard", "wandb"], ...], LISTED] = ()
    """The trackers that also get the log."""


class StageOptions(Options):
    """The loop's settings for one stage: its batches, optimiser, schedule and limits.

    The optimiser is Adam, and the defaults are those of Hu et al. 2020.
    """

    USUAL_BATCH: ClassVar[int] = 32

    batch_size: int | None = Field(None, ge=1)
    """The stories in a batch: by default 32 in MLE and 16 in RL, or down to 4 on small data."""
    accumulate: int = Field(1, ge=1)
    """Has each process take its share of a batch in this many parts, to save memory."""
    rate: float = Field(2e-4, gt=0, le=1e6)
    """The learning rate."""
    decay: float = Field(0.5, gt=0, le=1)
    """Multiplies the rate when a validation fails to beat the one before."""
    decay_after: int | None = Field(None, ge=1)
    """Decays only after this many validations without a new best, whose weights then return."""
    warm_up: Share = 0.0
    """The share of the stage over which the rate rises."""
    anneal: bool = False
    """Has the rate fall linearly to zero by the end of the stage."""
    betas: tuple[Share, Share] = (0.9, 0.999)
    """Adam's two decay rates."""
    amsgrad: bool = True
    """Uses Adam's AMSGrad variant."""
    weight_decay: float = Field(0.0, ge=0)
    """The strength of weight decay."""
    decoupled: bool = True
    """Applies weight decay as AdamW does. Otherwise it is added to the gradient."""
    clip: float = Field(5.0, ge=0)
    """The largest gradient norm, or 0 for no limit."""
    patience: int = Field(10, ge=1)
    """Stops after this many validations without a new best."""
    epochs: int = Field(100, ge=1)
    """The most epochs."""
    steps: int | None = Field(None, ge=0)
    """The most steps."""
    validate_every: int | None = Field(None, ge=1)
    """The steps between validations: by default an epoch, and at most 5,000."""
    select: str = "loss"
    """The value that picks the best weights. A score such as `cider` or `bleu-4` works too."""
    keep: Literal["best", "last"] = "best"
    """`last` keeps the latest weights, for a baseline that must train for a set time."""


class RlOptions(StageOptions):
    """The settings that every objective of the `rl` stage has: its rewards, and how it samples."""

    USUAL_BATCH: ClassVar[int] = 16

    rate: float = Field(1e-4, gt=0, le=1e6)
    """The learning rate."""
    decay: float = Field(0.8, gt=0, le=1)
    """Multiplies the rate when a validation fails to beat the one before."""
    select: str = "reward"
    """The value that picks the best weights. A score such as `cider` or `bleu-4` works too."""
    rewards: Annotated[tuple[str, ...], LISTED] = ()
    """The rewards to learn from, each as `NAME` or `NAME=WEIGHT`."""
    temperature: float = Field(1.0, gt=0)
    """The temperature for drawing samples, and for their probabilities in the loss."""
    max_length: int = Field(30, ge=1)
    """The most tokens in a sampled sentence."""
    min_length: int = Field(0, ge=0)
    """The fewest tokens in a sampled sentence."""
    soft_length: int | None = Field(None, ge=0)
    """Past this many tokens, a sampled sentence ends at its next full stop."""
    block_ngrams: int = Field(0, ge=0)
    """Blocks repeated n-grams in the `greedy` baseline, but never in samples."""
    guard: bool = True
    """Ends a stage whose text has collapsed, and never keeps such weights."""

    @field_validator("min_length")
    @classmethod
    def _within_max_length(cls, length: int, info: ValidationInfo) -> int:
        if length > info.data.get("max_length", length):
            raise ValueError("It must not exceed rl.max_length")
        return length


STAGE_OPTIONS: dict[str, type[StageOptions]] = {"mle": StageOptions, "rl": RlOptions}
"""The stages in their order, each with the base of its objectives' options."""
