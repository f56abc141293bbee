"""Which stories a step sees, and its random numbers: functions of the seed and the step alone.

That is why a checkpoint needs no generator's state to resume exactly.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np

from storyctl.records import Story

_USUAL_BATCH = 32
_SMALLEST_BATCH = 4
_FEWEST_STEPS_AN_EPOCH = 16


class DataOrder:
    def __init__(self, stories: Sequence[Story], batch_size: int | None, seed: int) -> None:
        # A small dataset would otherwise be validated, and given up on, every few steps.
        fitting = max(_SMALLEST_BATCH, len(stories) // _FEWEST_STEPS_AN_EPOCH)
        self.batch_size = batch_size or min(_USUAL_BATCH, fitting)
        self.steps_an_epoch = ceil(len(stories) / self.batch_size)
        self._stories, self._seed = stories, seed

    def stories_at(self, step: int) -> list[Story]:
        epoch, offset = divmod(step, self.steps_an_epoch)
        shuffled = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._stories))
        chosen = shuffled[offset * self.batch_size : (offset + 1) * self.batch_size]
        return [self._stories[index] for index in chosen]

    def seed_at(self, step: int) -> int:
        return int(np.random.default_rng([self._seed, 1, step]).integers(2**32))
