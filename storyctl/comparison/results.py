"""The results that `compare` returns: each row's scores, and the stories that differ most."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import NamedTuple, TypedDict

import numpy as np

from storyctl.comparison.controls import Entry
from storyctl.comparison.significance import Estimate
from storyctl.records import Floats, Story
from storyctl.reporting import warn
from storyctl.scoring.checks import Finding
from storyctl.scoring.measurement import number
from storyctl.scoring.pairing import Pairing
from storyctl.scoring.scorer import Scored

ByScore = dict[str, float | None]
Intervals = dict[str, tuple[float, float] | None]

_USUAL_SCORE = "meteor"


@dataclass(frozen=True, kw_only=True)
class SystemResult:
    """One system's scores in a comparison, with their intervals and p-values.

    With several seeds, `scores` is their mean and `spread` their standard deviation.

    `gaps` are its scores less the baseline's, and `p_values` test them, corrected. None stands
    wherever there is no figure. A `quoted` row was copied from `source`, and has only `scores`.
    """

    name: str
    control: str | None = None
    quoted: bool = False
    source: str | None = None
    group: str | None = None
    items: int
    seeds: int
    scores: ByScore
    intervals: Intervals
    gaps: ByScore
    gap_intervals: Intervals
    p_values: ByScore
    uncorrected_p_values: ByScore
    spread: ByScore
    per_item: dict[str, ByScore]


class Difference(TypedDict):
    """An item on which two systems differ, with their stories and scores by system.

    `gap` is the second system's score on `metric` less the first one's.
    """

    id: str
    metric: str
    gap: float
    scores: dict[str, float]
    stories: dict[str, str]
    references: list[str]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of comparing systems on the same references.

    `systems` starts with the baseline, and ends with the controls and then the quoted rows.
    `higher_is_better` is None for a score with no direction. See also `ScoreResult`.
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
    checks: list[Finding] = field(default_factory=list)
    higher_is_better: dict[str, bool | None] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)


def columns_of(scored: Sequence[Sequence[Scored]]) -> Scored:
    """The baseline's results, with another row's in place of any that is undefined for it.

    These name the table's columns, so a baseline without a score hides no other system's.
    """
    results = [result for seeds in scored for result in seeds]
    measurements = {
        name: next(filter(None, (result.measurements[name] for result in results)), None)
        for name in results[0].measurements
    }
    choices = dict(results[0].choices)
    for result in results:
        choices |= {key: value for key, value in result.choices.items() if key not in choices}
    return replace(results[0], measurements=measurements, choices=choices)


def system_result(
    entry: Entry,
    seeds: Sequence[Scored],
    found: Estimate,
    corrected: Mapping[str, float],
    *,
    names: Sequence[str],
    baseline: SystemResult | None,
) -> SystemResult:
    by_seed = [result.scores() for result in seeds]
    values = {name: [scores.get(name) for scores in by_seed] for name in names}
    scores = {name: mean(scores) for name, scores in values.items()}
    # The human control has other references, so its distance from the baseline means little.
    against = baseline.scores if baseline and not entry.references else {}
    return SystemResult(
        name=entry.name,
        control=entry.control,
        items=seeds[0].items,
        seeds=len(seeds),
        scores=scores,
        intervals={name: _bounds(found.intervals.get(name)) for name in names},
        gaps={name: gap(against.get(name), scores[name]) for name in names},
        gap_intervals={name: _bounds(found.gap_intervals.get(name)) for name in names},
        p_values={name: number(corrected.get(name, np.nan)) for name in names},
        uncorrected_p_values={name: number(found.p_values.get(name, np.nan)) for name in names},
        spread={name: _deviation(scores) for name, scores in values.items()},
        per_item=_mean_per_item([result.per_item() for result in seeds]),
    )


def directions(scored: Scored) -> dict[str, bool | None]:
    """Whether a higher value of each score is better. It always is for a reward."""
    found: dict[str, bool | None] = dict.fromkeys(scored.scores())
    for measured in filter(None, scored.measurements.values()):
        stated = measured.chosen.plugin[0] == "reward" or measured.chosen.metric.higher_is_better
        for name in measured.scores:
            found[name] = stated.get(name) if isinstance(stated, Mapping) else stated
    return found


def gap(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else second - first


def _bounds(interval: Floats | None) -> tuple[float, float] | None:
    if interval is None or not np.isfinite(interval).all():
        return None
    return float(interval[0]), float(interval[1])


def _mean_per_item(seeds: Sequence[dict[str, ByScore]]) -> dict[str, ByScore]:
    if len(seeds) == 1:
        return seeds[0]
    return {
        item: {name: mean([seed.get(item, {}).get(name) for seed in seeds]) for name in scores}
        for item, scores in seeds[0].items()
    }


def mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _deviation(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return stdev(known) if len(known) > 1 else None


class Output(NamedTuple):
    """One system's stories and their scores, both by target. Of several seeds, it is the first.

    `unsupported` holds each sentence's unsupported words, where a metric looked for them.
    """

    name: str
    stories: Mapping[str, Story]
    scores: Mapping[str, ByScore]
    unsupported: Mapping[str, Sequence[Collection[str]]]


def output_of(entry: Entry, seeds: Sequence[Scored], names: Sequence[str]) -> Output:
    """Under `per-photo`, a story's score is the mean of its sentences'."""
    stories = entry.seeds[0]
    parts: dict[str, list[ByScore]] = {target: [] for target in stories}
    for item, scores in seeds[0].per_item().items():
        parts[item if item in parts else item.rpartition("/")[0]].append(scores)
    by_target = {
        target: {name: mean([scores.get(name) for scores in items]) for name in names}
        for target, items in parts.items()
    }
    measurements = filter(None, seeds[0].measurements.values())
    unsupported = {t: words for found in measurements for t, words in found.unsupported.items()}
    return Output(entry.name, stories, by_target, unsupported)


def ranking_score(output: Output, metrics: Sequence[str] | str | None) -> str | None:
    """The score that stories are ranked by: the first one asked for, or else METEOR.

    BLEU comes first among the default metrics, and says little about a single story.
    """
    by_story = list(output.scores.values())
    names = [name for name in by_story[0] if any(s[name] is not None for s in by_story)]
    first = metrics if isinstance(metrics, str) else next(iter(metrics or ()), "default")
    is_usual = first.startswith("default") and _USUAL_SCORE in names
    return _USUAL_SCORE if is_usual else next(iter(names), None)


def largest_differences(
    first: Output, second: Output, pairing: Pairing, by: str | None, count: int
) -> list[Difference]:
    """The `count` targets with the widest gaps, in either direction."""
    if by is None:
        warn("--differences needs a metric that scores single stories, such as meteor.")
        return []
    found = []
    for target, story in second.stories.items():
        one, other = first.scores[target][by], second.scores[target].get(by)
        if one is None or other is None:
            continue
        references = pairing.references.targets[target].references if pairing.has_references else ()
        found.append(
            Difference(
                id=target,
                metric=by,
                gap=other - one,
                scores={first.name: one, second.name: other},
                stories={first.name: first.stories[target].text, second.name: story.text},
                references=[passage.story.text for passage in references],
            )
        )
    # Among equal gaps, other words are more of a difference than the same ones.
    found.sort(key=lambda item: (-abs(item["gap"]), -len(set(item["stories"].values()))))
    return found[:count]
