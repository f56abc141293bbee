"""Free questions to a generator, as a judge asks them. The answers are cached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.files.cache import cache_folder
from storyctl.files.journal import Journal, digest_of, keeping, photo_keys
from storyctl.generation.generator import Generation, Request
from storyctl.generation.loading import build_generator, generator_name, search_for
from storyctl.generation.requests import answers_from, load_generator, note_tokens, unusable_photos
from storyctl.records import Photo
from storyctl.reporting import note, progress
from storyctl.search.settings import SearchOptions


@dataclass(frozen=True)
class Question:
    """A text to answer, after the photos that it is about."""

    text: str
    photos: tuple[Photo, ...] = ()


class Respondent:
    """A generator that answers questions greedily. It is loaded only if the cache lacks one.

    `settings` hold `generator`, which is optional, `batch_size` and that generator's options.
    `section` is where users type them.
    """

    def __init__(self, settings: Mapping[str, Any], *, section: str) -> None:
        options = {key: value for key, value in settings.items() if value is not None}
        self._search = {"batch_size": options.pop("batch_size")} if "batch_size" in options else {}
        name = generator_name(options.pop("generator", None), options, job="questions")
        self._generator, self._is_loaded = build_generator(name, options, section), False
        if not self._generator.answers_questions:
            raise StoryctlError(
                f"The generator {name} writes stories, and answers no questions.",
                hint=f"Leave out {section}.generator, and name a chat model in {section}.model.",
            )
        self.record: dict[str, Any] = {"generator": name, **self._generator.record()}
        self._cache = Journal(cache_folder() / "answers" / f"{digest_of(self.record)}.jsonl")

    def answers(self, questions: Sequence[Question], *, max_tokens: int) -> list[str | None]:
        """One answer for each question, or None where the model gave none."""
        generator = self._generator
        limit = {"max_length": max_tokens} if "max_length" in generator.honours else {}
        search = search_for(generator, self._search | limit)
        keys = {q: [q.text, photo_keys(q.photos), max_tokens] for q in questions}
        # Questions of like length share a batch, since padding costs as much as tokens do.
        new = sorted((q for q in keys if self._cache.get(keys[q]) is None), key=_size)
        note(f"Questions: {len(new):,} to ask, {len(keys) - len(new):,} in the cache.")
        with generator.reading(list(dict.fromkeys(p for q in new for p in q.photos))) as bad:
            if bad:
                raise unusable_photos(bad)
            if new and not self._is_loaded:
                load_generator(generator, "Loading the model")
                self._is_loaded = True
            found = self._ask({question: keys[question] for question in new}, search)
        note_tokens(found)
        if faults := [answer.fault for answer in found if answer.fault]:
            note(f"{len(faults):,} questions got no answer. The first reason: {faults[0]}.")
        return [self._cache.get(keys[question]) for question in questions]

    def _ask(self, keys: Mapping[Question, Any], search: SearchOptions) -> list[Generation]:
        new, found = list(keys), list[Generation]()
        with progress("Asking", len(new)) as task, keeping(self._cache):
            for start in range(0, len(new), search.batch_size):
                batch = new[start : start + search.batch_size]
                requests = [
                    Request(id=digest_of(keys[q]), photos=q.photos, sentences=1, question=q.text)
                    for q in batch
                ]
                found += (answers := answers_from(self._generator, requests, search))
                for question, answer in zip(batch, answers, strict=True):
                    if not answer.fault:
                        self._cache.put(keys[question], " ".join(answer.sentences))
                task.advance(len(batch))
        return found


def _size(question: Question) -> tuple[int, int]:
    return len(question.photos), len(question.text)
