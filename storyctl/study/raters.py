"""How much each rater did, and whether they passed the attention checks."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from storyctl.study.answers import Answers
from storyctl.study.key import Key, Question

_MIDDLE = 50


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
