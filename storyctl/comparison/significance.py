"""Intervals and p-values for systems scored on the same albums, each with one or more seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from storyctl.comparison import resampling
from storyctl.errors import StoryctlError
from storyctl.records import Floats
from storyctl.scoring.choices import one_of
from storyctl.scoring.measurement import Measurement

TESTS = ("randomisation", "bootstrap")
CORRECTIONS = ("holm", "holm-all", "none")

Seeds = Sequence[Mapping[str, Measurement]]
"""One system's measurements by metric, for each of its seeds."""


class Plan(NamedTuple):
    """The settings for making intervals and p-values."""

    test: str
    resamples: int
    confidence: float
    correction: str
    seed: int

    @classmethod
    def checked(
        cls, test: str, resamples: int, confidence: float, correction: str, seed: int
    ) -> Self:
        check_range("resamples", resamples, 100 <= resamples <= 200_000, "100 to 200,000")
        check_range("confidence", confidence, 0.5 <= confidence < 1, "0.5 up to 1, as in 0.95")
        check_range("seed", seed, seed >= 0, "0 up")
        test = one_of(test, TESTS, "test")
        correction = one_of(correction, CORRECTIONS, "correction")
        return cls(test, resamples, confidence, correction, seed)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def check_range(flag: str, value: object, is_sound: bool, wanted: str) -> None:
    if not is_sound:
        raise StoryctlError(f"--{flag} cannot be {value}.", hint=f"Give a number from {wanted}.")


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One system's intervals and p-values, by score.

    `gap_intervals` bound its lead over the first system, and `p_values` test that lead. Neither is
    corrected for multiple comparisons.
    """

    intervals: dict[str, Floats] = field(default_factory=dict)
    gap_intervals: dict[str, Floats] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)


def estimate(systems: Sequence[Seeds], plan: Plan) -> list[Estimate]:
    """Estimate each system's intervals and p-values. All measurements need rows.

    Every draw starts from the seed, so one system's figures do not depend on what else is compared.
    """
    albums = sorted({album for found in systems[0][0].values() for album in found.albums})
    if len(albums) < 2:
        return [Estimate() for _ in systems]
    layout = _Layout(systems[0][0], albums)
    totals = [[layout.totals(seed) for seed in seeds] for seeds in systems]
    stacked = [seed for seeds in totals for seed in seeds]
    sums = resampling.bootstrap_sums(np.hstack(stacked), plan.resamples, plan.rng())
    resampled = iter(np.hsplit(sums, len(stacked)))
    samples = [np.mean([layout.scores(next(resampled)) for _ in seeds], axis=0) for seeds in totals]
    observed = [np.mean([layout.scores(s.sum(axis=0)) for s in seeds], axis=0) for seeds in totals]

    def p_values(index: int) -> Floats:
        if plan.test == "bootstrap":
            return resampling.bootstrap_p(
                samples[index] - samples[0], observed[index] - observed[0]
            )
        first, second = np.mean(totals[0], axis=0), np.mean(totals[index], axis=0)
        return resampling.randomisation_p(first, second, layout.scores, plan.resamples, plan.rng())

    def intervals(scores: Floats) -> dict[str, Floats]:
        return dict(zip(layout.names, resampling.interval(scores, plan.confidence).T, strict=True))

    return [Estimate(intervals=intervals(samples[0]))] + [
        Estimate(
            intervals=intervals(samples[index]),
            gap_intervals=intervals(samples[index] - samples[0]),
            p_values=dict(zip(layout.names, p_values(index).tolist(), strict=True)),
        )
        for index in range(1, len(systems))
    ]


class _Layout:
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
