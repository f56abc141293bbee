"""A study's key, which alone says which system wrote each story that a rater saw."""

from typing import ClassVar, Literal, Self

from pydantic import BaseModel, model_validator

from storyctl.files.manifest import Manifest

Design = Literal["pairwise", "sliders"]
MTURK = "mturk"
"""The rater of the questions in Mechanical Turk's table, which any worker may answer."""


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
