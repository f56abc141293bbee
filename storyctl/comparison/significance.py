"""Several systems' intervals, their paired tests, and the correction of their p-values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from storyctl.comparison.controls import Entry
from storyctl.errors import StoryctlError
from storyctl.records import Floats
from storyctl.reporting import warn
from storyctl.scoring import defaults
from storyctl.scoring.bootstrap import Statistics, bootstrap_sums, chunks, interval
from storyctl.scoring.measurement import Measurement, number
from storyctl.scoring.protocols import one_of
from storyctl.scoring.scorer import Scored

Statistic = Callable[[Floats], Floats]
"""From summed statistics [..., K] to scores [..., M]."""

# Sums of the same numbers in another order differ in their last bits, and must count as ties.
_TIE = 1e-9

TESTS = ("randomisation", "bootstrap")
CORRECTIONS = ("holm", "holm-all", "none")

Seeds = Sequence[Mapping[str, Measurement]]
"""One system's measurements by metric, for each of its seeds."""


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
            for size in chunks(resamples, len(gap))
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
    layout = Statistics(systems[0][0], albums)
    totals = [[layout.totals(seed) for seed in seeds] for seeds in systems]
    stacked = [seed for seeds in totals for seed in seeds]
    sums = bootstrap_sums(np.hstack(stacked), plan.resamples, plan.rng())
    resampled = iter(np.hsplit(sums, len(stacked)))
    samples = [np.mean([layout.scores(next(resampled)) for _ in seeds], axis=0) for seeds in totals]
    observed = [np.mean([layout.scores(s.sum(axis=0)) for s in seeds], axis=0) for seeds in totals]

    def p_values(index: int) -> Floats:
        if plan.test == "bootstrap":
            return bootstrap_p(samples[index] - samples[0], observed[index] - observed[0])
        first, second = np.mean(totals[0], axis=0), np.mean(totals[index], axis=0)
        return randomisation_p(first, second, layout.scores, plan.resamples, plan.rng())

    def intervals(scores: Floats) -> dict[str, Floats]:
        return dict(zip(layout.names, interval(scores, plan.confidence).T, strict=True))

    return [Estimate(intervals=intervals(samples[0]))] + [
        Estimate(
            intervals=intervals(samples[index]),
            gap_intervals=intervals(samples[index] - samples[0]),
            p_values=dict(zip(layout.names, p_values(index).tolist(), strict=True)),
        )
        for index in range(1, len(systems))
    ]


def estimates(entries: Sequence[Entry], scored: list[list[Scored]], plan: Plan) -> list[Estimate]:
    # The human control has fewer references, so it is not paired with the others.
    rows = list(zip(entries, scored, strict=True))
    paired = iter(_paired([seeds for entry, seeds in rows if not entry.references], plan))
    return [
        _paired([seeds], plan)[0] if entry.references else next(paired) for entry, seeds in rows
    ]


def corrected_p_values(
    entries: Sequence[Entry], found: Sequence[Estimate], plan: Plan
) -> list[dict[str, float]]:
    """Correct each row's p-values for multiple comparisons.

    Controls form families of their own, so that asking for them moves no system's p-value.
    """
    corrected = [dict(each.p_values) for each in found]
    families: dict[tuple[bool, str], list[tuple[dict[str, float], str]]] = {}
    for entry, p_values in zip(entries, corrected, strict=True):
        for score, p in p_values.items():
            if plan.correction != "none" and number(p) is not None:
                family = (entry.control is None, score if plan.correction == "holm" else "")
                families.setdefault(family, []).append((p_values, score))
    for members in families.values():
        adjusted = holm([p_values[score] for p_values, score in members])
        for (p_values, score), p in zip(members, adjusted, strict=True):
            p_values[score] = p
    return corrected


def mention_limits(albums: int, plan: Plan, *, is_reference_engine: bool) -> None:
    if is_reference_engine:
        warn("pycocoevalcap's scores cannot be resampled. The native engine gives intervals.")
    elif albums < 2:
        warn("Intervals and tests need at least two albums.")
    elif albums < defaults.FEW_ALBUMS:
        figures = "intervals and p-values" if plan.test == "bootstrap" else "intervals"
        warn(f"With only {albums} albums, the bootstrap's {figures} are too confident.")


def _paired(systems: list[list[Scored]], plan: Plan) -> list[Estimate]:
    """Resample each metric for the rows that have it, so that no row costs another its interval."""
    metrics_of: dict[tuple[int, ...], list[str]] = {}
    for name in systems[0][0].measurements:
        if rows := tuple(n for n, seeds in enumerate(systems) if _can_resample(seeds, name)):
            metrics_of.setdefault(rows, []).append(name)
    merged = [Estimate() for _ in systems]
    for rows, names in metrics_of.items():
        measurements = [
            [{name: m for name in names if (m := seed.measurements[name])} for seed in systems[row]]
            for row in rows
        ]
        for row, found in zip(rows, estimate(measurements, plan), strict=True):
            merged[row].intervals.update(found.intervals)
            # Gaps are measured from the first of the rows, which may not be the baseline.
            if rows[0] == 0:
                merged[row].gap_intervals.update(found.gap_intervals)
                merged[row].p_values.update(found.p_values)
    return merged


def _can_resample(seeds: list[Scored], name: str) -> bool:
    return all((found := seed.measurements[name]) and found.rows is not None for seed in seeds)
