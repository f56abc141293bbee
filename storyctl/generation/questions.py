"""Free questions to a generator, as a judge asks them. The answers are cached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.files.cache import cached_journal
from storyctl.files.journal import Journal, digest_of, keeping, photo_keys
from storyctl.generation.generator import AnswerFormat, Generation, Request
from storyctl.generation.loading import build_generator, generator_name, search_for
from storyctl.generation.requests import (
    answers_from,
    ask,
    note_tokens,
    require_all,
    unusable_photos,
)
from storyctl.processes import ProcessGroup, working_in
from storyctl.records import Photo


@dataclass(frozen=True)
class Question:
    """A text to answer, after the photos that it is about."""

    text: str
    photos: tuple[Photo, ...] = ()


class Respondent:
    """A generator that answers questions greedily. It is loaded only if the cache lacks one.

    `settings` hold that generator's options, and may hold `generator`, `batch_size` and
    `accept_refusals`. `section` is where users type them.
    """

    def __init__(self, settings: Mapping[str, Any], *, section: str) -> None:
        options = {key: value for key, value in settings.items() if value is not None}
        self._section, self._accepts = section, bool(options.pop("accept_refusals", False))
        self._search = {"batch_size": options.pop("batch_size")} if "batch_size" in options else {}
        name = generator_name(options.pop("generator", None), options, job="questions")
        self._generator = build_generator(name, options, section)
        if not self._generator.answers_questions:
            raise StoryctlError(
                f"The generator {name} writes stories, and answers no questions.",
                hint=f"Leave out {section}.generator, and name a chat model in {section}.model.",
            )
        self._journal = cached_journal(self.record)

    @property
    def record(self) -> dict[str, Any]:
        """All that decides the answers. A served model is known only once it has answered."""
        return {"generator": self._generator.name, **self._generator.record()}

    def answers(
        self,
        questions: Sequence[Question],
        *,
        max_tokens: int,
        answer_format: AnswerFormat | None = None,
    ) -> list[str | None]:
        """One answer for each question. A missing one is an error, or None if that is accepted."""
        generator = self._generator
        limit = {"max_length": max_tokens} if "max_length" in generator.honours else {}
        search = search_for(generator, self._search | limit)
        # Questions of like length share a batch, since padding costs as much as tokens do.
        distinct = sorted(dict.fromkeys(questions), key=lambda q: (len(q.photos), len(q.text)))
        keys = {q: [q.text, photo_keys(q.photos), max_tokens] for q in distinct}
        requests = {
            Request(
                id=digest_of(key),
                photos=q.photos,
                sentences=1,
                question=q.text,
                answer_format=answer_format,
            ): key
            for q, key in keys.items()
        }
        store = _KeptAnswers(self._journal, requests)

        def checked(batch: Sequence[Request]) -> list[Generation]:
            return list(map(_checked, batch, answers_from(generator, batch, search)))

        # A process may score by itself, so it does not wait for the others here.
        with (
            working_in(ProcessGroup()),
            keeping(self._journal),
            generator.reading(list(dict.fromkeys(p for q in distinct for p in q.photos))) as bad,
        ):
            if bad:
                raise unusable_photos(bad)
            found = ask(
                generator, list(requests), search, store, task="Asking questions", answering=checked
            )
        note_tokens(found)
        answers = dict(zip(distinct, found, strict=True))
        named = {f"question {n}": answers[q] for n, q in enumerate(questions, start=1)}
        flag = f"--set {self._section}.accept_refusals=true"
        require_all(named, "question", accept=self._accepts, flag=flag)
        return [None if answer.fault else " ".join(answer.sentences) for answer in named.values()]


def _checked(request: Request, answer: Generation) -> Generation:
    """An answer that is not in the format of its request has failed."""
    if answer.fault or not request.answer_format:
        return answer
    return replace(answer, fault=request.answer_format.fault_in(" ".join(answer.sentences)))


@dataclass(frozen=True)
class _KeptAnswers:
    journal: Journal
    keys: Mapping[Request, Any]

    def get(self, request: Request) -> Generation | None:
        text = self.journal.get(self.keys[request])
        kept = None if text is None else _checked(request, Generation((text,)))
        return None if kept is None or kept.fault else kept

    def put(self, answers: Mapping[Request, Generation]) -> None:
        for request, answer in answers.items():
            self.journal.put(self.keys[request], " ".join(answer.sentences))
