"""METEOR's formula, which turns counts of matches into a score."""

import numpy as np
from numpy.typing import NDArray

from storyctl.scoring.meteor.layout import COUNTS, KINDS
from storyctl.scoring.meteor.settings import MeteorSettings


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
