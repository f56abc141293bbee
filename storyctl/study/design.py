"""A study's design and its key: who is asked what, and which system wrote each story."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from math import ceil
from random import Random
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, model_validator

from storyctl.data.cells import plain_name
from storyctl.errors import StoryctlError
from storyctl.files.manifest import Manifest

Design = Literal["pairwise", "sliders"]
MTURK = "mturk"
"""The rater of the questions in Mechanical Turk's table, which any worker may answer."""

CRITERIA: dict[Design, dict[str, str]] = {
    # Hu et al. 2020.
    "pairwise": {
        "relevance": "Which story better describes what happens in the photos?",
        "coherence": "Which story hangs together better, from one sentence to the next?",
        "expressiveness": "Which story has the richer, more varied language?",
    },
    # Ilinykh and Dobnik 2020.
    "sliders": {
        "word-choice": "How well are the words chosen for what is shown?",
        "object-salience": "How well does it pick out the things that matter?",
        "sentence-structure": "How well formed are the sentences?",
        "paragraph-coherence": "How well do the sentences hang together?",
    },
}
_ABOUT_PHOTOS = ("relevance", "word-choice", "object-salience")
# The columns of an answers file, and the fields of Mechanical Turk's form and results.
_RESERVED = (
    *("format", "study", "rater", "question", "savedat"),
    *("workerid", "assignmentstatus", "assignmentid", "taskanswers"),
)
_EMPTY = "(This story is empty.)"
# A spreadsheet would make a number or a date of some names with digits or vowels.
_LETTERS = "bcdfghjkmnpqrstvwxz"

_Task = tuple[str, list[str | None]]


class StudyItem(BaseModel):
    """One photo sequence in a study.

    `texts` holds each system's story as raters see it, and `sentences` as the system wrote it.
    The earliest keys have no `sentences`.
    """

    album: str
    photos: list[str]
    texts: dict[str, str]
    sentences: dict[str, list[str]] = {}

    def written(self, system: str) -> str:
        """The system's story as it wrote it, or else as it was shown."""
        return " ".join(self.sentences.get(system, [self.texts[system]]))


class Question(BaseModel):
    """One question put to one rater about one item.

    `systems` are in the order shown. In an attention check, None is the shuffled text.
    """

    rater: str
    item: str
    systems: list[str | None]

    @property
    def is_check(self) -> bool:
        return None in self.systems


class Key(Manifest):
    """The stored record of a study: its items, its questions and the system behind each story.

    `criteria` maps each name to what raters are asked. `questions` are in the order shown.
    """

    FORMAT: ClassVar[str] = "storyctl-study-key"
    VERSION: ClassVar[int] = 1

    study: str
    design: Design
    seed: int
    systems: list[str]
    criteria: dict[str, str]
    items: dict[str, StudyItem]
    questions: dict[str, Question]

    def questions_of(self, rater: str) -> dict[str, Question]:
        return {name: asked for name, asked in self.questions.items() if asked.rater == rater}

    @property
    def raters(self) -> list[str]:
        """Those who get a page."""
        return sorted({question.rater for question in self.questions.values()} - {MTURK})

    @property
    def has_sentences(self) -> bool:
        return all(set(self.systems) <= item.sentences.keys() for item in self.items.values())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        known, shown = {*self.systems, None}, 2 if self.design == "pairwise" else 1
        for name, question in self.questions.items():
            fits = len(set(question.systems)) == shown and set(question.systems) <= known
            if question.item not in self.items or not fits:
                raise ValueError(f"question {name} names an unknown item or system")
        return self


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The settings that decide which questions each rater gets.

    Each task goes to `raters` pages, which hold `per_page` tasks at most and `checks` more.
    """

    design: Design
    criteria: dict[str, str]
    raters: int
    per_page: int
    checks: int
    against_first: bool
    seed: int


def chosen_criteria(design: Design, specs: Sequence[str]) -> dict[str, str]:
    """The question for each chosen criterion. Each of `specs` is `NAME` or `NAME=QUESTION`."""
    criteria: dict[str, str] = {}
    for name, _, question in (map(str.strip, text.partition("=")) for text in specs):
        taken = (*_RESERVED, *map(plain_name, criteria))
        if not re.fullmatch(r"[^\W\d_][\w -]{0,40}", name) or plain_name(name) in taken:
            raise StoryctlError(
                f"{name or 'Nothing'} cannot name a criterion.",
                hint='Give each its own short name, as in --criterion "humour=Which is funnier?"',
            )
        usual = f"Which story has more {name}?" if design == "pairwise" else f"Rate its {name}."
        criteria[name] = question or CRITERIA[design].get(name, usual)
    return criteria or CRITERIA[design]


def without_photos(plan: Plan) -> Plan:
    """The plan for pages that show no photos. Of the default criteria, those about photos go."""
    if plan.criteria != CRITERIA[plan.design]:
        return plan
    kept = {name: asked for name, asked in plan.criteria.items() if name not in _ABOUT_PHOTOS}
    return replace(plan, criteria=kept)


def design_study(items: dict[str, StudyItem], plan: Plan) -> Key:
    systems = list(next(iter(items.values())).texts)
    shown = {name: item.model_dump(exclude={"sentences"}) for name, item in items.items()}
    content = [systems, shown, asdict(plan)]
    # The names in it are secret, so no one can work the key out from a page and the seed.
    random = Random(hashlib.sha256(json.dumps(content).encode()).digest())
    study, tasks = _name(random), _tasks(systems, list(items), plan, random)
    size = ceil(len(tasks) / plan.per_page)
    pages: list[list[_Task]] = []
    for round_number in range(plan.raters):
        pages += _dealt([_turned(task, round_number) for task in tasks], size, random)
    width = max(2, len(str(len(pages))))
    sheets = {f"rater-{n:0{width}}": page for n, page in enumerate(pages, start=1)}
    questions: dict[str, Question] = {}
    for rater, page in (sheets | {MTURK: list(tasks)}).items():
        page += _checks(plan.checks * (size if rater == MTURK else 1), tasks, random)
        random.shuffle(page)
        questions |= {_name(random): Question(rater=rater, item=i, systems=s) for i, s in page}
    return Key(
        study=study,
        design=plan.design,
        seed=plan.seed,
        systems=systems,
        criteria=plan.criteria,
        items=items,
        questions=questions,
    )


def shown_texts(key: Key, name: str) -> list[str]:
    question = key.questions[name]
    texts = key.items[question.item].texts
    # The longest story makes the plainest nonsense.
    words = max(texts.values(), key=len).split()
    Random(name).shuffle(words)
    shown = (" ".join(words) if system is None else texts[system] for system in question.systems)
    return [text or _EMPTY for text in shown]


def _tasks(systems: list[str], items: list[str], plan: Plan, random: Random) -> list[_Task]:
    """A task for each item and each system or pair. Within a pair, the sides alternate."""
    groups: list[tuple[str, ...]] = [(system,) for system in systems]
    if plan.design == "pairwise":
        groups = [p for p in combinations(systems, 2) if not plan.against_first or systems[0] in p]
    return [
        _turned((item, list(group)), number + offset)
        for offset, group in enumerate(groups)
        for number, item in enumerate(random.sample(items, len(items)))
    ]


def _turned(task: _Task, times: int) -> _Task:
    return task[0], task[1][:: -1 if times % 2 else 1]


def _dealt(tasks: list[_Task], pages: int, random: Random) -> list[list[_Task]]:
    """Deal tasks to pages in turn from piles of like tasks, so that each page is balanced too."""
    piled = sorted(random.sample(tasks, len(tasks)), key=lambda task: str(task[1]))
    return [piled[page::pages] for page in range(pages)]


def _checks(count: int, tasks: list[_Task], random: Random) -> list[_Task]:
    side = random.randrange(2)
    chosen = random.choices(tasks, k=count)
    return [_turned((item, [None, *shown[1:]]), side + n) for n, (item, shown) in enumerate(chosen)]


def _name(random: Random) -> str:
    return "".join(random.choices(_LETTERS, k=10))
