"""Which items a step sees, and its random numbers: functions of the seed and the step alone.

That is why a checkpoint needs no generator's state to resume exactly.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from storyctl.training.settings import StageOptions

_SMALLEST_BATCH = 4
_FEWEST_STEPS_AN_EPOCH = 16


class DataOrder:
    """The shuffled batches of a stage, and the seed of each step."""

    def __init__(self, items: Sequence[Any], options: StageOptions, seed: int) -> None:
        # A small dataset would otherwise be validated, and given up on, every few steps.
        fitting = max(_SMALLEST_BATCH, len(items) // _FEWEST_STEPS_AN_EPOCH)
        self.batch_size = options.batch_size or min(options.USUAL_BATCH, fitting)
        self.steps_an_epoch = ceil(len(items) / self.batch_size)
        self._items, self._seed = items, seed

    def items_at(self, step: int) -> list[Any]:
        epoch, offset = divmod(step, self.steps_an_epoch)
        shuffled = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._items))
        chosen = shuffled[offset * self.batch_size : (offset + 1) * self.batch_size]
        return [self._items[index] for index in chosen]

    def seed_at(self, step: int, rank: int = 0) -> int:
        return int(np.random.default_rng([self._seed, 1 + rank, step]).integers(2**32))
