"""Spearman's correlation of metrics with people, and the most that the raters' noise allows.

Albums are resampled. A resample is a row of weights, which say how often each story was drawn.
Shapes: `R` resamples, `N` stories, `S` systems.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import variance
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from storyctl.records import Floats
from storyctl.scoring import defaults
from storyctl.scoring.bootstrap import interval
from storyctl.scoring.measurement import number

KINDS = ("by_story", "by_system", "within_system", "length_held")
_FEWEST_POINTS = 3
_MOST_WEIGHTS = 2**20

_Bounds = tuple[float, float] | None


class Correlation(NamedTuple):
    """One metric's correlations with people's ratings. `stories` counts those that it could score.

    `within_system` is the mean of each system's own correlation, weighted by its stories.
    `length_held` is the partial correlation by story, given the rank of each story's length.
    """

    metric: str
    stories: int
    by_story: float | None = None
    by_story_interval: _Bounds = None
    by_system: float | None = None
    by_system_interval: _Bounds = None
    within_system: float | None = None
    within_system_interval: _Bounds = None
    length_held: float | None = None
    length_held_interval: _Bounds = None


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Rated stories, against which metrics are judged. Each array has an entry for each story.

    `people` is the mean rating, and `raters` holds each rater's own.
    """

    people: Floats
    raters: Sequence[Sequence[float]]
    systems: np.ndarray
    albums: np.ndarray
    lengths: Floats
    resamples: int
    seed: int

    def correlate(self, metric: str, values: Floats) -> Correlation:
        """Correlate a metric's values with the ratings. They are NaN where it has no score."""
        rows = np.flatnonzero(np.isfinite(values))
        return self._correlate(metric, rows, values[rows], self.people[rows])

    def one_rater(self) -> Correlation:
        """Correlate each rating with the mean of the story's other ratings."""
        held_out = [
            (row, own, round((sum(given) - own) / (len(given) - 1), 9))
            for row, given in enumerate(self.raters)
            if len(given) > 1
            for own in given
        ]
        rows, own, others = np.array(held_out).reshape(-1, 3).T
        found = self._correlate("one rater", rows.astype(int), own, others)
        # A system's two means are made of the same ratings.
        return found._replace(by_system=None, by_system_interval=None)

    def ceiling(self) -> Correlation:
        """Estimate what a perfect metric would reach: the root of the mean rating's reliability.

        That reliability is the share of the means' variance that is not the raters' noise.
        """
        counts = np.array([max(len(given), 1) for given in self.raters])
        if counts.max() < 2:
            return Correlation("ceiling", 0)
        squares = np.array([(len(g) - 1) * variance(g) if len(g) > 1 else 0 for g in self.raters])
        members = _members(self.systems)

        def ceilings(weights: Floats) -> list[Floats]:
            noise = (weights @ squares) / (weights @ (counts - 1)) * (weights @ (1 / counts))
            spread = _covariance(self.people, self.people, weights)
            own = [_covariance(self.people[m], self.people[m], weights[:, m]) for m in members]
            by_length = np.nan_to_num(_pearson(self.people, self.lengths, weights)) ** 2
            left = (spread, np.full(len(weights), np.nan), np.sum(own, 0), spread * (1 - by_length))
            return [np.sqrt(np.clip(1 - noise / each, 0, 1)) for each in left]

        return self._estimate("ceiling", np.arange(len(counts)), ceilings)

    def _correlate(self, name: str, rows: np.ndarray, ours: Floats, theirs: Floats) -> Correlation:
        members, lengths = _members(self.systems[rows]), self.lengths[rows]

        def correlations(weights: Floats) -> list[Floats]:
            x, y, length = (_ranks(values, weights) for values in (ours, theirs, lengths))
            by_story = _pearson(x, y, weights)
            # Stories of one length leave nothing to hold constant.
            a, b = (np.nan_to_num(_pearson(side, length, weights)) for side in (x, y))
            left = (1 - a**2) * (1 - b**2)
            return [
                by_story,
                _by_system(ours, theirs, weights, members),
                _within_system(ours, theirs, weights, members),
                (by_story - a * b) / np.sqrt(np.where(left > 1e-9, left, np.nan)),
            ]

        return self._estimate(name, rows, correlations)

    def _estimate(
        self, name: str, rows: np.ndarray, statistics: Callable[[Floats], list[Floats]]
    ) -> Correlation:
        """`statistics` takes weights [R, N] for these rows, and gives [R] for each of `KINDS`."""
        stories, albums = len(set(rows)), np.unique(self.albums[rows], return_inverse=True)[1]
        if len(set(albums)) < 2:
            return Correlation(name, stories)
        # What cannot be computed, such as a correlation with a constant, is NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            whole = np.hstack(statistics(np.ones((1, len(rows)))))
            samples = np.hstack([statistics(weights) for weights in self._resampled(albums)])
        found: dict[str, Any] = {}
        for kind, value, resampled in zip(KINDS, whole, samples, strict=True):
            found |= {kind: number(value), f"{kind}_interval": _bounds(resampled)}
        return Correlation(name, stories, **found)

    def _resampled(self, albums: np.ndarray) -> Iterator[Floats]:
        random, count = np.random.default_rng(self.seed), albums.max() + 1
        step = max(1, _MOST_WEIGHTS // len(albums))
        for done in range(0, self.resamples, step):
            draws = random.integers(count, size=(min(step, self.resamples - done), count))
            uses = np.array([np.bincount(drawn, minlength=count) for drawn in draws], dtype=float)
            yield uses[:, albums]


def _members(systems: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(systems == system) for system in np.unique(systems)]


def _by_system(x: Floats, y: Floats, weights: Floats, members: list[np.ndarray]) -> Floats:
    def ranked_means(values: Floats) -> Floats:
        means = np.column_stack([weights[:, m] @ values[m] for m in members]) / sizes
        return np.asarray(rankdata(np.where(sizes > 0, means.round(12), np.inf), axis=1))

    sizes = np.column_stack([weights[:, m].sum(axis=1) for m in members])
    return _pearson(ranked_means(x), ranked_means(y), np.sign(sizes))


def _within_system(x: Floats, y: Floats, weights: Floats, members: list[np.ndarray]) -> Floats:
    parts = [(x[m], y[m], weights[:, m]) for m in members]
    own = np.array([_pearson(_ranks(a, w), _ranks(b, w), w) for a, b, w in parts])  # [S, R]
    sizes = np.array([w.sum(axis=1) for _, _, w in parts]) * np.isfinite(own)
    return np.asarray(np.nansum(own * sizes, axis=0) / sizes.sum(axis=0))


def _ranks(values: Floats, weights: Floats) -> Floats:
    """Each value's mid-rank in each resample, [R, N]."""
    order = np.argsort(values)
    distinct, starts = np.unique(values[order], return_index=True)
    ties = np.add.reduceat(weights[:, order], starts, axis=1)
    return np.asarray((ties.cumsum(axis=1) - ties / 2)[:, np.searchsorted(distinct, values)])


def _covariance(x: Floats, y: Floats, weights: Floats) -> Floats:
    """The weighted sum of the products of deviations, [R]."""
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    dx, dy = (side - (weights * side).sum(axis=1, keepdims=True) / total for side in (x, y))
    return np.asarray(np.einsum("rn,rn,rn->r", weights, dx, dy))


def _pearson(x: Floats, y: Floats, weights: Floats) -> Floats:
    spread = np.sqrt(_covariance(x, x, weights) * _covariance(y, y, weights))
    found = np.clip(_covariance(x, y, weights) / spread, -1, 1)
    return np.where(weights.sum(axis=1) >= _FEWEST_POINTS, found, np.nan)


def _bounds(samples: Floats) -> _Bounds:
    # A resample in which one side is constant has no correlation.
    if 2 * len(known := samples[np.isfinite(samples)]) < len(samples):
        return None
    low, high = interval(known, defaults.CONFIDENCE).tolist()
    return low, high
