"""Bootstrap intervals of scores.

Albums are resampled whole, since their items are alike. The arithmetic works on a system's
*totals* [A, K]: its statistics summed within each album.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from storyctl.records import Floats
from storyctl.scoring import defaults
from storyctl.scoring.measurement import Measurement

_WEIGHTS_AT_ONCE = 2**20
# Many albums give a narrow interval, which fewer resamples place well enough.
_MOST_DRAWS = 20_000_000
_LEAST_RESAMPLES = 1000


def bootstrap_sums(totals: Floats, resamples: int, rng: np.random.Generator) -> Floats:
    """[resamples, K] sums over albums drawn with replacement (Koehn 2004)."""
    albums = len(totals)
    sums = []
    for size in chunks(resamples, albums):
        drawn = rng.integers(albums, size=(size, albums)) + albums * np.arange(size)[:, None]
        times = np.bincount(drawn.ravel(), minlength=size * albums).reshape(size, albums)
        sums.append(times.astype(np.float64) @ totals)
    return np.concatenate(sums)


def interval(samples: Floats, confidence: float) -> Floats:
    """The percentile interval [2, M] of scores [resamples, M]."""
    tail = (1 - confidence) / 2
    return np.quantile(samples, [tail, 1 - tail], axis=0)


def chunks(resamples: int, albums: int) -> Iterator[int]:
    """How many resamples to draw at a time, so that memory stays small."""
    size = max(1, _WEIGHTS_AT_ONCE // albums)
    return (min(size, resamples - done) for done in range(0, resamples, size))


class Statistics:
    """Every metric's statistics side by side, so that one matrix product resamples them all."""

    def __init__(self, measurements: Mapping[str, Measurement], albums: list[str]) -> None:
        self._metrics = {name: found.chosen for name, found in measurements.items()}
        self._albums = {album: index for index, album in enumerate(albums)}
        self._ends = np.cumsum([np.shape(_rows(found))[1] for found in measurements.values()])
        self.names = [score for found in measurements.values() for score in found.scores]

    def totals(self, measurements: Mapping[str, Measurement]) -> Floats:
        blocks = []
        for found in map(measurements.__getitem__, self._metrics):
            blocks.append(np.zeros((len(self._albums), _rows(found).shape[1])))
            np.add.at(blocks[-1], [self._albums[album] for album in found.albums], _rows(found))
        return np.hstack(blocks)

    def scores(self, sums: Floats) -> Floats:
        blocks = np.split(sums, self._ends[:-1], axis=-1)
        named = (m.scores(block) for m, block in zip(self._metrics.values(), blocks, strict=True))
        return np.stack([values for scores in named for values in scores.values()], axis=-1)


def _rows(measurement: Measurement) -> Floats:
    if measurement.rows is None:
        raise ValueError(f"{measurement.chosen.name} cannot be resampled")
    return measurement.rows


def intervals_of(measurements: Mapping[str, Measurement | None]) -> dict[str, list[float]]:
    """One system's interval for each score that has one, drawn as `compare` draws by default."""
    usable = {name: m for name, m in measurements.items() if m and m.rows is not None}
    albums = sorted({album for found in usable.values() for album in found.albums})
    if len(albums) < 2:
        return {}
    statistics, rng = Statistics(usable, albums), np.random.default_rng(defaults.SEED)
    resamples = min(defaults.RESAMPLES, max(_LEAST_RESAMPLES, _MOST_DRAWS // len(albums)))
    samples = statistics.scores(bootstrap_sums(statistics.totals(usable), resamples, rng))
    bounds = interval(samples, defaults.CONFIDENCE).T
    named = zip(statistics.names, bounds, strict=True)
    return {name: ends.tolist() for name, ends in named if np.isfinite(ends).all()}
