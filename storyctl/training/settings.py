"""The settings of training as a whole (`train`) and of one stage (`mle`)."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from storyctl.options import Options


class TrainOptions(Options):
    run: Path | None = None
    warm_start: Path | None = None
    features: Path | None = None
    split: str = "train"
    validation_split: str = "val"
    hold_out: float = Field(0.1, gt=0, lt=1)
    steps: int | None = Field(None, ge=0)
    seed: int = Field(0, ge=0, lt=2**63)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    checkpoint_seconds: float = Field(120, ge=0)


class StageOptions(Options):
    """Defaults are those of Hu et al. 2020. Those that are None follow the data's size."""

    batch_size: int | None = Field(None, ge=1)
    rate: float = Field(2e-4, gt=0, le=1e6)
    decay: float = Field(0.5, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0)
    clip: float = Field(5.0, gt=0)
    patience: int = Field(10, ge=1)
    epochs: int = Field(100, ge=1)
    validate_every: int | None = Field(None, ge=1)
    select: str = "loss"
