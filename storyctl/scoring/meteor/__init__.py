"""METEOR 1.5 (Denkowski and Lavie 2014), equal to the Java program's but without Java."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError, counted
from storyctl.scoring.meteor.layout import COLUMNS, COUNTS, KINDS

# Bounds memory, and the wait for Ctrl-C, which compiled code does not see.
_ITEMS_AT_ONCE = 64
# The kernels run outside Python's lock, and take two thirds of the time, so more would only wait.
_THREADS = 3


@dataclass(frozen=True, kw_only=True)
class MeteorSettings:
    """METEOR's parameters: what the Java program calls a task, plus its `-norm` flag."""

    name: str
    normalise: bool
    """Split off punctuation and lower-case, rather than only split at spaces."""
    alpha: float
    """The weight of recall; precision has the rest."""
    beta: float
    """The exponent of the fragmentation penalty."""
    gamma: float
    """The largest fragmentation penalty."""
    delta: float
    """The weight of a content word; a function word has the rest."""
    match_weights: tuple[float, float, float, float]
    """Exact, stem, synonym and paraphrase."""


DEFAULT = MeteorSettings(
    name="rank-norm",
    normalise=True,
    alpha=0.85,
    beta=0.2,
    gamma=0.6,
    delta=0.75,
    match_weights=(1.0, 0.6, 0.8, 0.6),
)
"""`-l en -norm`, as pycocoevalcap runs it."""

HTER = MeteorSettings(
    name="hter",
    normalise=False,
    alpha=0.4,
    beta=1.5,
    gamma=0.35,
    delta=0.55,
    match_weights=(1.0, 0.2, 0.6, 0.8),
)
"""`-l en -t hter`, as vist_eval and AREL run it."""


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


def score_counts(rows: NDArray[np.float64], settings: MeteorSettings) -> NDArray[np.float64]:
    """Score each row of [..., COLUMNS], from 0 to 1.

    The operations are in the Java program's order, since rounding breaks near ties between
    references.
    """
    counts = np.ascontiguousarray(rows, dtype=np.float64).view(COUNTS)[..., 0]
    words, matched = counts["words"], counts["matched"]
    total = found = np.zeros(words.shape[:-1])  # [..., side]
    for word_class, weight in enumerate((settings.delta, 1 - settings.delta)):
        total = total + weight * words[..., word_class]
        for kind in range(KINDS):
            found = found + matched[..., word_class, kind] * settings.match_weights[kind] * weight
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = np.moveaxis(found / total, -1, 0)
        mean = 1 / ((1 - settings.alpha) / precision + settings.alpha / recall)
        fragmentation = counts["chunks"] / (matched.sum(axis=(-3, -2, -1)) / 2)
        score = mean * (1 - settings.gamma * fragmentation**settings.beta)
    # Without a match the score is NaN, which fmax passes over.
    return np.fmax(score, 0.0)


def meteor_scorer(*, hter: bool) -> Meteor:
    """A METEOR scorer with VIST's settings (the HTER task), or else with COCO's."""
    return Meteor(HTER if hter else DEFAULT)
