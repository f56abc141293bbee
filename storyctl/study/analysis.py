"""A study's statistics: rates, means, tests, the raters' agreement and their attention checks.

Albums are the independent units.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from storyctl.comparison.significance import holm
from storyctl.scoring import defaults
from storyctl.scoring.bootstrap import bootstrap_sums, interval
from storyctl.study.answers import Answers
from storyctl.study.design import Key, Question

_OUTCOMES = {"win": 1.0, "tie": 0.0, "loss": -1.0}
# Kappa needs categories, so a slider's range is cut into five.
_BAND, _TOP_BAND = 20, 4

# The values given for an item and for one system or a pair. A pair's are for its first system.
_Judged = Mapping[tuple[str, tuple[str, ...]], list[float]]

Units = Sequence[Sequence[float]]

_MIDDLE = 50


@dataclass(frozen=True, kw_only=True)
class Result:
    """A study's finding for one criterion and one system or pair of systems.

    `scores` are `win`, `tie` and `loss` in percent, a `mean`, or a `difference` of two means.

    Each is for `system`, against the other if there is one. `p_value` is Holm-corrected.

    A pair in a pairwise study also has the statistics of Hu et al. (2020): Student's paired t-test
    of the votes that its two stories got for each item, and the kappa of its own raters.
    """

    criterion: str
    system: str
    against: str | None
    judgements: int
    albums: int
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float] | None]
    p_value: float | None = None
    uncorrected_p_value: float | None = None
    t_statistic: float | None = None
    t_test_p_value: float | None = None
    fleiss_kappa: float | None = None


class Agreement(NamedTuple):
    """How far the raters agree on one criterion.

    `tasks` counts those that two or more raters judged.
    """

    criterion: str
    tasks: int
    fleiss_kappa: float | None
    krippendorff_alpha: float | None


def analyse(key: Key, answers: Answers) -> tuple[list[Result], list[Agreement]]:
    results, agreements = [], []
    for criterion in key.criteria:
        judged = judgements(key, answers, criterion)
        find = _preferences if key.design == "pairwise" else _ratings
        results += _corrected(list(find(key, judged, criterion)))
        units = list(judged.values())
        if key.design == "pairwise":
            kappa, alpha = fleiss_kappa(units), krippendorff_alpha(units, "nominal")
        else:
            bands = [[min(value // _BAND, _TOP_BAND) for value in unit] for unit in units]
            kappa, alpha = fleiss_kappa(bands), krippendorff_alpha(units, "interval")
        agreements.append(Agreement(criterion, sum(len(unit) > 1 for unit in units), kappa, alpha))
    return results, agreements


def judgements(key: Key, answers: Answers, criterion: str) -> _Judged:
    """The answers on one criterion, checks apart, by item and by system or pair of systems."""
    judged = defaultdict(list)
    for asked, value in sorted(answers.items()):
        question = key.questions[asked.question]
        if asked.criterion == criterion and not question.is_check:
            systems = tuple(system for system in key.systems if system in question.systems)
            is_swapped = systems[0] != question.systems[0]
            judged[question.item, systems].append(-value if is_swapped else value)
    return judged


def _preferences(key: Key, judged: _Judged, criterion: str) -> Iterator[Result]:
    for pair in combinations(key.systems, 2):
        votes = {item: judged[item, pair] for item in key.items if (item, pair) in judged}
        if albums := _by_album(key, votes):
            shares = {
                name: [[100.0 * (value == outcome) for value in album] for album in albums]
                for name, outcome in _OUTCOMES.items()
            }
            t_statistic, t_test_p_value = _t_test([sum(given) for given in votes.values()])
            yield replace(
                _estimated(key, criterion, pair, shares),
                uncorrected_p_value=_test(albums),
                t_statistic=t_statistic,
                t_test_p_value=t_test_p_value,
                fleiss_kappa=fleiss_kappa(list(votes.values())),
            )


def _ratings(key: Key, judged: _Judged, criterion: str) -> Iterator[Result]:
    given = {
        system: {item: judged[item, (system,)] for item in key.items if (item, (system,)) in judged}
        for system in key.systems
    }
    for system, by_item in given.items():
        if by_item:
            yield _estimated(key, criterion, (system,), {"mean": _by_album(key, by_item)})
    for pair in combinations(key.systems, 2):
        ours, theirs = (given[system] for system in pair)
        gaps = {item: [fmean(ours[item]) - fmean(theirs[item])] for item in ours if item in theirs}
        if albums := _by_album(key, gaps):
            found = _estimated(key, criterion, pair, {"difference": albums})
            count = sum(len(ours[item]) + len(theirs[item]) for item in gaps)
            yield replace(found, judgements=count, uncorrected_p_value=_test(albums))


def _by_album(key: Key, by_item: Mapping[str, list[float]]) -> list[list[float]]:
    albums: dict[str, list[float]] = defaultdict(list)
    for item, values in by_item.items():
        albums[key.items[item].album] += values
    return list(albums.values())


def _estimated(
    key: Key, criterion: str, systems: Sequence[str], values: Mapping[str, list[list[float]]]
) -> Result:
    """Make a result with bootstrap intervals.

    Each of `values` holds the same judgements, by album.
    """
    sizes = [len(album) for album in next(iter(values.values()))]
    totals = np.column_stack(
        [*([sum(album) for album in albums] for albums in values.values()), sizes]
    )
    sums = bootstrap_sums(totals, defaults.RESAMPLES, np.random.default_rng(abs(key.seed)))
    bounds = interval(sums[:, :-1] / sums[:, -1:], defaults.CONFIDENCE).T.tolist()
    return Result(
        criterion=criterion,
        system=systems[0],
        against=systems[1] if len(systems) > 1 else None,
        judgements=sum(sizes),
        albums=len(sizes),
        scores=dict(zip(values, (totals[:, :-1].sum(axis=0) / sum(sizes)).tolist(), strict=True)),
        intervals={
            name: (low, high) if len(sizes) > 1 else None
            for name, (low, high) in zip(values, bounds, strict=True)
        },
    )


def _test(albums: list[list[float]]) -> float:
    """Wilcoxon's two-sided signed-rank test of the albums' means."""
    from scipy.stats import wilcoxon

    # Means that are equal on paper must tie, whatever their last bits.
    means = np.round([fmean(album) for album in albums], 9)
    return float(wilcoxon(means).pvalue) if np.count_nonzero(means) > 1 else 1.0


def _t_test(leads: list[float]) -> tuple[float | None, float | None]:
    """Student's paired t and its two-sided p, from each item's lead in votes."""
    from scipy.stats import ttest_1samp

    # The test divides by the variance, and equal leads are no evidence that there is none.
    if len(set(leads)) < 2:
        return None, None
    found = ttest_1samp(leads, 0)
    return float(found.statistic), float(found.pvalue)


def _corrected(results: list[Result]) -> list[Result]:
    p_values = iter(holm([p for r in results if (p := r.uncorrected_p_value) is not None]))
    return [r if r.against is None else replace(r, p_value=next(p_values)) for r in results]


def fleiss_kappa(units: Units) -> float | None:
    """Fleiss's kappa (1971). Each unit weighs the same, however many raters it has."""
    rated = [unit for unit in units if len(unit) > 1]
    categories = sorted({value for unit in rated for value in unit})
    if len(categories) < 2:
        return None
    counts = np.array([[unit.count(category) for category in categories] for unit in rated])
    sizes = counts.sum(axis=1)
    observed = ((counts * (counts - 1)).sum(axis=1) / (sizes * (sizes - 1))).mean()
    expected = np.square((counts / sizes[:, None]).mean(axis=0)).sum()
    return float((observed - expected) / (1 - expected))


def krippendorff_alpha(units: Units, level: Literal["nominal", "interval"]) -> float | None:
    rated = [unit for unit in units if len(unit) > 1]
    pooled = [value for unit in rated for value in unit]
    if len(set(pooled)) < 2:
        return None

    def disagreement(values: Sequence[float]) -> float:
        """The sum of distances over ordered pairs, over one less than the count."""
        size = len(values)
        if level == "interval":
            return float(2 * size**2 * np.var(values) / (size - 1))
        return (size**2 - sum(count**2 for count in Counter(values).values())) / (size - 1)

    return 1 - sum(map(disagreement, rated)) / disagreement(pooled)


class Rater(NamedTuple):
    """A summary of one rater's work and attention checks.

    `questions` counts those answered, checks apart.
    """

    rater: str
    questions: int
    checks: int
    failed_checks: int

    @property
    def is_flagged(self) -> bool:
        return self.failed_checks > 0


def review_raters(key: Key, answers: Answers) -> list[Rater]:
    given: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for asked, value in answers.items():
        given[asked.rater][asked.question].append(value)
    raters = []
    for rater, by_question in sorted(given.items()):
        questions = [(key.questions[name], values) for name, values in by_question.items()]
        passed = [_passes(key, *answered) for answered in questions if answered[0].is_check]
        raters.append(Rater(rater, len(questions) - len(passed), len(passed), passed.count(False)))
    return raters


def _passes(key: Key, check: Question, values: list[float]) -> bool:
    """Whether these answers pass an attention check.

    On the criteria taken together, shuffled words must lose, or be rated below the middle.
    """
    if key.design == "sliders":
        return fmean(values) < _MIDDLE
    return sum(values) * (1 if check.systems[1] is None else -1) > 0
