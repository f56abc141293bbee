"""Spearman's correlation of metrics with people, by story and by system. Albums are resampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from storyctl.contracts.metric import Floats
from storyctl.scoring import defaults
from storyctl.scoring.measurement import number
from storyctl.scoring.resampling import interval

_FEWEST_POINTS = 3


class Correlation(NamedTuple):
    """One metric's correlation with people's ratings, by story and by system.

    `stories` counts those that the metric could score.
    """

    metric: str
    stories: int
    by_story: float | None
    by_story_interval: tuple[float, float] | None
    by_system: float | None
    by_system_interval: tuple[float, float] | None


def correlate(
    metric: str,
    values: Floats,
    people: Floats,
    systems: Sequence[str],
    albums: Sequence[str],
    *,
    resamples: int,
    seed: int,
) -> Correlation:
    """Correlate a metric's values with people's ratings, with bootstrap intervals.

    `values` is NaN where the metric has no score. A system's value is its stories' mean.
    """
    scored = np.flatnonzero(np.isfinite(values))
    system, album = (
        np.unique(names, return_inverse=True)[1][scored] for names in (systems, albums)
    )
    pairs = np.column_stack([values, people])[scored]

    def both(rows: np.ndarray) -> tuple[float, float]:
        sizes = np.bincount(system[rows])
        sums = np.column_stack([np.bincount(system[rows], side) for side in pairs[rows].T])
        return _spearman(pairs[rows]), _spearman(sums[sizes > 0] / sizes[sizes > 0, None])

    members = [np.flatnonzero(album == each) for each in np.unique(album)]
    if len(members) < 2:
        return Correlation(metric, len(scored), None, None, None, None)
    random = np.random.default_rng(seed)
    draws = (random.integers(len(members), size=len(members)) for _ in range(resamples))
    samples = np.array([both(np.concatenate([members[n] for n in drawn])) for drawn in draws])
    by_story, by_system = map(number, both(np.arange(len(scored))))
    story_bounds, system_bounds = map(_bounds, samples.T)
    return Correlation(metric, len(scored), by_story, story_bounds, by_system, system_bounds)


def _spearman(pairs: Floats) -> float:
    if len(pairs) < _FEWEST_POINTS or not np.ptp(pairs, axis=0).all():
        return np.nan
    return float(np.corrcoef(rankdata(pairs, axis=0).T)[0, 1])


def _bounds(samples: Floats) -> tuple[float, float] | None:
    # A resample in which one side is constant has no correlation.
    if 2 * len(known := samples[np.isfinite(samples)]) < len(samples):
        return None
    low, high = interval(known, defaults.CONFIDENCE).tolist()
    return low, high
