"""The results that `compare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from storyctl.evaluation.compare.rows import Entry
from storyctl.evaluation.scorer import Scored
from storyctl.scoring.measurement import number
from storyctl.scoring.significance import Estimate

ByScore = dict[str, float | None]


class ScoreCell(NamedTuple):
    """One score as the pieces of text that tables show.

    `star` marks a significant difference from the baseline, and `margin` is ± half the interval.
    Each is empty where it does not apply.
    """

    score: str
    star: str
    margin: str


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """One system's scores in a comparison, with their intervals and p-values.

    With several seeds, `scores` is their mean and `spread` their standard deviation.

    `p_values` are against the baseline, corrected; None stands wherever there is no figure.
    """

    name: str
    control: str | None
    items: int
    seeds: int
    scores: ByScore
    intervals: dict[str, tuple[float, float] | None]
    p_values: ByScore
    uncorrected_p_values: ByScore
    spread: ByScore
    per_item: dict[str, ByScore]

    def cell(self, name: str, *, level: float, digits: int) -> ScoreCell:
        """The score `name` to `digits` decimals, starred if its p-value is under `level`."""
        score, bounds, p = self.scores[name], self.intervals[name], self.p_values[name]
        if score is None:
            return ScoreCell("n/a", "", "")
        # In floating point, 1 - 0.95 is a little more than 0.05.
        is_significant = p is not None and p < round(level, 12)
        margin = f"±{(bounds[1] - bounds[0]) / 2:.{digits}f}" if bounds else ""
        return ScoreCell(f"{score:.{digits}f}", "*" * is_significant, margin)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of comparing systems on the same references.

    `systems` starts with the baseline and ends with the controls. See also `ScoreResult`.
    """

    protocol: str
    items: int
    albums: int
    signature: str
    test: str
    resamples: int
    confidence: float
    correction: str
    seed: int
    systems: list[SystemResult]
    undefined: dict[str, str]
    failures: dict[str, str]


def system_result(
    entry: Entry, seeds: Sequence[Scored], found: Estimate, corrected: Mapping[str, float]
) -> SystemResult:
    by_seed = [result.scores() for result in seeds]
    values = {name: [scores.get(name) for scores in by_seed] for name in by_seed[0]}

    def bounds(name: str) -> tuple[float, float] | None:
        low, high = map(number, found.intervals.get(name, (np.nan, np.nan)))
        return None if low is None or high is None else (low, high)

    return SystemResult(
        name=entry.name,
        control=entry.control,
        items=seeds[0].items,
        seeds=len(seeds),
        scores={name: _mean(scores) for name, scores in values.items()},
        intervals={name: bounds(name) for name in values},
        p_values={name: number(corrected.get(name, np.nan)) for name in values},
        uncorrected_p_values={name: number(found.p_values.get(name, np.nan)) for name in values},
        spread={name: _deviation(scores) for name, scores in values.items()},
        per_item=_mean_per_item([result.per_item() for result in seeds]),
    )


def _mean_per_item(seeds: Sequence[dict[str, ByScore]]) -> dict[str, ByScore]:
    if len(seeds) == 1:
        return seeds[0]
    return {
        item: {name: _mean([seed.get(item, {}).get(name) for seed in seeds]) for name in scores}
        for item, scores in seeds[0].items()
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _deviation(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return stdev(known) if len(known) > 1 else None
