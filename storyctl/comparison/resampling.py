"""Bootstrap intervals and paired tests. Albums are resampled whole, since their items are alike.

Everything works on a system's *totals* [A, K]: its statistics summed within each album.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from storyctl.records import Floats

Statistic = Callable[[Floats], Floats]
"""From summed statistics [..., K] to scores [..., M]."""

_WEIGHTS_AT_ONCE = 2**20
# Sums of the same numbers in another order differ in their last bits, and must count as ties.
_TIE = 1e-9


def bootstrap_sums(totals: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """[resamples, K] sums over albums drawn with replacement (Koehn 2004)."""
    albums = len(totals)
    sums = []
    for size in _chunks(resamples, albums):
        drawn = rng.integers(albums, size=(size, albums)) + albums * np.arange(size)[:, None]
        times = np.bincount(drawn.ravel(), minlength=size * albums).reshape(size, albums)
        sums.append(times.astype(np.float64) @ totals)
    return np.concatenate(sums)


def interval(samples: Floats, confidence: float) -> Floats:
    """The percentile interval [2, M] of scores [resamples, M]."""
    tail = (1 - confidence) / 2
    return np.quantile(samples, [tail, 1 - tail], axis=0)


def bootstrap_p(differences: Floats, observed: Floats) -> Floats:
    """The two-sided p-value of the paired bootstrap.

    It is how often a resampled difference strays from the observed one by that one's size.
    """
    return _share_as_extreme(differences - observed, observed)


def randomisation_p(
    first: Floats, second: Floats, statistic: Statistic, resamples: int, rng: np.random.Generator
) -> Floats:
    """The two-sided p-value of approximate randomisation (Riezler and Maxwell 2005).

    Each album's two outputs are swapped at random.
    """
    one, other, gap = first.sum(axis=0), second.sum(axis=0), second - first
    moved = np.concatenate(
        [
            rng.integers(2, size=(size, len(gap)), dtype=bool).astype(np.float64) @ gap
            for size in _chunks(resamples, len(gap))
        ]
    )
    differences = statistic(other - moved) - statistic(one + moved)
    return _share_as_extreme(differences, statistic(other) - statistic(one))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, which bounds the chance of any false alarm in the family."""
    corrected = [1.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        floor = corrected[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return corrected


def _share_as_extreme(differences: Floats, observed: Floats) -> Floats:
    # A resample with no score counts against significance, and so does the observed sample.
    milder = np.abs(differences) < np.abs(observed) - _TIE
    share = (1 + (~milder).sum(axis=0)) / (1 + len(differences))
    return np.where(np.isfinite(observed), share, np.nan)


def _chunks(resamples: int, albums: int) -> Iterator[int]:
    size = max(1, _WEIGHTS_AT_ONCE // albums)
    return (min(size, resamples - done) for done in range(0, resamples, size))
