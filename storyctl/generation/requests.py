"""The one way to ask a generator: skip what is kept, batch the rest, and check the answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from storyctl import registry
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.generation.generator import Generation, Generator, Request
from storyctl.processes import current_group
from storyctl.records import Photo
from storyctl.reporting import note, progress
from storyctl.search.settings import SearchOptions

Answering = Callable[[Sequence[Request]], Sequence[Generation]]


class Store(Protocol):
    """Where answers are kept, so that no request is answered twice."""

    def get(self, request: Request) -> Generation | None: ...

    def put(self, answers: Mapping[Request, Generation]) -> None:
        """Keep the sound answers of one batch."""


def ask(
    generator: Generator,
    requests: Sequence[Request],
    search: SearchOptions,
    store: Store,
    *,
    task: str,
    answering: Answering | None = None,
) -> list[Generation]:
    """One answer for each request, from `store` or else from the generator.

    The generator is loaded only if something is left to ask, and the processes of a command share
    the batches. `task` names the work for the user. `answering` replaces the plain call of the
    generator, for a caller that samples several answers or tidies them. A generator that
    `keeps_replies` of its own is asked for everything, and `store` is not used.
    """
    group, is_stored = current_group(), not generator.keeps_replies
    # The processes must agree on what is left.
    kept = group.broadcast({r: answer for r in requests if is_stored and (answer := store.get(r))})
    new = [request for request in dict.fromkeys(requests) if request not in kept]
    if kept:
        note(f"{task}: {len(new):,} to do, and {len(kept):,} kept from before.")
    if batches := group.share_batches(new, batch_size(search)):
        load_generator(generator)
    found: dict[Request, Generation] = {}
    with progress(task, sum(map(len, batches))) as bar:
        for batch in batches:
            answers = answering(batch) if answering else answers_from(generator, batch, search)
            found |= zip(batch, answers, strict=True)
            if is_stored:
                store.put({r: found[r] for r in batch if not found[r].fault})
            bar.advance(len(batch))
    for share in group.gather(found):
        kept |= share
    return [kept[request] for request in requests]


def require_all(answers: Mapping[str, Generation], noun: str, *, accept: bool, flag: str) -> None:
    """Raise an error if any of these named answers failed.

    With `accept`, those pass that the model itself would not give. Users ask for that by `flag`.
    """
    failed = {n: a for n, a in answers.items() if a.fault and (a.is_transient or not accept)}
    if not failed:
        return
    by_reason = defaultdict(list)
    for name, answer in failed.items():
        by_reason[answer.fault].append(name)
    reasons = [f"{name_some(names)}: {reason}." for reason, names in by_reason.items()]
    hint = "The good answers are kept, so repeating the command asks only for the rest."
    if not all(answer.is_transient for answer in failed.values()):
        hint += f" If the model keeps failing on these, add {flag} to go on without them."
    raise StoryctlError(
        "\n".join([f"{len(failed):,} of {counted(len(answers), noun)} failed.", *reasons[:5]]),
        hint=hint,
    )


def batch_size(search: SearchOptions) -> int:
    """The requests in a batch. Under reranking, each stands for several samples."""
    return max(1, search.batch_size // (search.draws if search.rerank else 1))


def load_generator(generator: Generator) -> None:
    """Load a generator, unless that has been done."""
    if not generator.is_loaded:
        with progress("Loading the model"), _blamed(generator):
            generator.load()
        generator.is_loaded = True


def answers_from(
    generator: Generator, requests: Sequence[Request], search: SearchOptions, *review: Any
) -> Sequence[Generation]:
    """One checked call of a loaded generator. `review` is for a stepwise one."""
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
