"""The contract check of rewards."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from storyctl.options import parse_options
from storyctl.records import Story
from storyctl.rewards.reward import Examples, Reward, RewardContext
from storyctl.testing.toys import drawn, require_close, toy_stories


def check_reward(kind: type[Reward], **options: Any) -> None:
    """Build `kind` with `options`, and test it on a few stories, one with an empty sentence."""
    reward = kind(parse_options(kind.Options, options, section="reward"))
    with TemporaryDirectory() as name:
        draw = partial(drawn, folder=Path(name))
        _check_values(
            reward, [replace(s, photos=tuple(map(draw, s.photos))) for s in toy_stories()]
        )


def _check_values(reward: Reward, stories: list[Story]) -> None:
    reward.prepare(RewardContext(stories=stories))
    examples = list(map(Examples(stories).of, stories))
    written = [("", *story.sentences[:0:-1]) for story in stories]
    together = torch.tensor(np.asarray(reward.values(examples, written), dtype=float))
    if together.shape != (sum(map(len, written)),) or not together.isfinite().all():
        raise AssertionError("values must give one finite number a sentence")
    alone = [reward.values([e], [story]) for e, story in zip(examples, written, strict=True)]
    require_close(torch.tensor(np.concatenate(alone)).double(), together, "batch mates matter")
