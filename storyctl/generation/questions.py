"""Free questions to a generator, as a judge asks them. The answers are cached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.files.cache import cache_folder
from storyctl.files.journal import Journal, digest_of, keeping, photo_keys
from storyctl.generation.generator import Generation, Request
from storyctl.generation.loading import build_generator, generator_name, search_for
from storyctl.generation.requests import ask, note_tokens, unusable_photos
from storyctl.processes import ProcessGroup, working_in
from storyctl.records import Photo
from storyctl.reporting import note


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
        self._generator = build_generator(name, options, section)
        if not self._generator.answers_questions:
            raise StoryctlError(
                f"The generator {name} writes stories, and answers no questions.",
                hint=f"Leave out {section}.generator, and name a chat model in {section}.model.",
            )
        self.record: dict[str, Any] = {"generator": name, **self._generator.record()}
        self._journal = Journal(cache_folder() / "answers" / f"{digest_of(self.record)}.jsonl")

    def answers(self, questions: Sequence[Question], *, max_tokens: int) -> list[str | None]:
        """One answer for each question, or None where the model gave none."""
        generator = self._generator
        limit = {"max_length": max_tokens} if "max_length" in generator.honours else {}
        search = search_for(generator, self._search | limit)
        # Questions of like length share a batch, since padding costs as much as tokens do.
        distinct = sorted(dict.fromkeys(questions), key=lambda q: (len(q.photos), len(q.text)))
        keys = {q: [q.text, photo_keys(q.photos), max_tokens] for q in distinct}
        requests = {
            Request(id=digest_of(key), photos=q.photos, sentences=1, question=q.text): key
            for q, key in keys.items()
        }
        store = _KeptAnswers(self._journal, requests)
        # A process may score by itself, so it does not wait for the others here.
        with (
            working_in(ProcessGroup()),
            keeping(self._journal),
            generator.reading(list(dict.fromkeys(p for q in distinct for p in q.photos))) as bad,
        ):
            if bad:
                raise unusable_photos(bad)
            found = ask(generator, list(requests), search, store, task="Asking questions")
        note_tokens(found)
        if faults := [answer.fault for answer in found if answer.fault]:
            note(f"{len(faults):,} questions got no answer. The first reason: {faults[0]}.")
        texts = (None if answer.fault else " ".join(answer.sentences) for answer in found)
        by_question = dict(zip(distinct, texts, strict=True))
        return [by_question[question] for question in questions]


@dataclass(frozen=True)
class _KeptAnswers:
    journal: Journal
    keys: Mapping[Request, Any]

    def get(self, request: Request) -> Generation | None:
        text = self.journal.get(self.keys[request])
        return None if text is None else Generation((text,))

    def put(self, answers: Mapping[Request, Generation]) -> None:
        for request, answer in answers.items():
            self.journal.put(self.keys[request], " ".join(answer.sentences))
