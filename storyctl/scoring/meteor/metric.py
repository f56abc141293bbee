"""METEOR as additive statistics and a score."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError, counted
from storyctl.scoring.meteor.formula import score_counts
from storyctl.scoring.meteor.layout import COLUMNS
from storyctl.scoring.meteor.settings import DEFAULT, MeteorSettings

# Bounds memory, and the wait for Ctrl-C, which compiled code does not see.
_ITEMS_AT_ONCE = 64
# The kernels run outside Python's lock, and take two thirds of the time, so more would only wait.
_THREADS = 3


class Meteor:
    """A METEOR scorer with one choice of settings.

    It is cheap to make and to pickle: the tables load on first use, once a process.
    """

    def __init__(self, settings: MeteorSettings = DEFAULT) -> None:
        self.settings = settings

    def statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> NDArray[np.float64]:
        """One row an item: its counts against its best reference, the first on a tie."""
        # Here, so that naming the settings does not load LLVM.
        from storyctl.scoring.meteor.aligner import shared_aligner

        _check_pairing(hypotheses, references)
        rows = np.empty((len(hypotheses), COLUMNS))
        if not len(rows):
            return rows
        aligner = shared_aligner()

        def fill(start: int) -> None:
            batch = slice(start, start + _ITEMS_AT_ONCE)
            pairs = aligner.count(
                hypotheses[batch], references[batch], normalise=self.settings.normalise
            )
            scores = self.score(pairs)
            first = 0
            for item, texts in enumerate(references[batch], start):
                rows[item] = pairs[first + scores[first : first + len(texts)].argmax()]
                first += len(texts)

        if len(rows) <= _ITEMS_AT_ONCE:
            fill(0)
        else:
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(fill, range(0, len(rows), _ITEMS_AT_ONCE)))
        return rows

    def score(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Score over the last axis, from 0 to 1. The corpus score is that of the rows' sum."""
        return score_counts(rows, self.settings)


def _check_pairing(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    if len(hypotheses) != len(references):
        raise StoryctlError(
            f"METEOR got {counted(len(hypotheses), 'text')} to score "
            f"and {counted(len(references), 'list')} of references.",
            hint="Give one list of references for each text.",
        )
    for number, texts in enumerate(references, 1):
        if isinstance(texts, str) or len(texts) == 0:
            raise StoryctlError(
                f"Item {number} has no list of references for METEOR.",
                hint="Give each text a list of one or more references.",
            )
