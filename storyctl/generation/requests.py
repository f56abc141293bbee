"""Calling a generator: its crashes are blamed on its plugin, and its answers are checked."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from storyctl import registry
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.generation.generator import Generation, Generator, Request
from storyctl.records import Photo
from storyctl.reporting import note, progress
from storyctl.search.settings import SearchOptions


def load_generator(generator: Generator, description: str) -> None:
    with progress(description), _blamed(generator):
        generator.load()


def answers_from(
    generator: Generator, requests: Sequence[Request], search: SearchOptions, *review: Any
) -> Sequence[Generation]:
    """`review` is for a stepwise generator."""
    with _blamed(generator):
        answers = generator.generate(requests, search, *review)
        require_answers(requests, answers)
    return answers


def require_answers(requests: Sequence[Request], answers: Sequence[Generation]) -> None:
    """Raise `ValueError` unless each request has a `Generation` of the right length."""
    if len(answers) != len(requests) or not all(isinstance(a, Generation) for a in answers):
        raise ValueError("it must return one Generation for each request")
    for request, answer in zip(requests, answers, strict=True):
        count, least = len(answer.sentences), 1 if request.may_stop else request.sentences
        has_count = least <= count <= request.sentences or answer.fault or not answer.aligned
        if isinstance(answer.sentences, str) or not has_count:
            wanted = counted(request.sentences, "sentence")
            raise ValueError(f"the answer to {request.id} must be a tuple of {wanted}")


def note_tokens(answers: Iterable[Generation]) -> dict[str, int]:
    """Print and return what a server counted for these answers. It is empty if none did."""
    read, written = map(sum, zip((0, 0), *(answer.usage for answer in answers), strict=True))
    if not read + written:
        return {}
    note(f"Tokens: {read:,} read and {written:,} written.")
    return {"read": read, "written": written}


def unusable_photos(bad: Mapping[Photo, str]) -> StoryctlError:
    listed = [f"{photo.path or photo.id} ({reason})" for photo, reason in bad.items()]
    return StoryctlError(
        f"{counted(len(bad), 'photo')} cannot be used: {name_some(listed)}.",
        hint="Replace them, or leave them out.",
    )


def _blamed(generator: Generator) -> AbstractContextManager[None]:
    return registry.plugin_errors("generator", generator.name) if generator.name else nullcontext()
