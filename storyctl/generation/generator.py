"""The contract of a generator, which writes text about photos by any means. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from storyctl import registry
from storyctl.config import Config
from storyctl.files.photos import faults_of
from storyctl.options import Plugin
from storyctl.records import Photo, Story
from storyctl.search.settings import SearchOptions
from storyctl.text.preparation import tidy

_NEEDING_TRUST = ("trust_remote_code", "endpoint", "key_variable")
CORE_SEARCH_KEYS = frozenset({"sentences", "max_sentences", "batch_size", "samples", "rerank"})
"""The search settings that the core acts on, whatever the generator."""


@dataclass(frozen=True, eq=False)
class AnswerFormat:
    """What the answer to a question must be.

    A generator that can hold its model to a JSON schema asks for an object with these `properties`,
    each of which has a `description`. `is_valid` says whether a text, in JSON or not, will do.
    """

    properties: Mapping[str, Mapping[str, Any]]
    is_valid: Callable[[str], bool]

    def fault_in(self, text: str) -> str | None:
        return None if self.is_valid(text) else f"the answer could not be read ({text[:60]!r})"


@dataclass(frozen=True, kw_only=True)
class Request:
    """One text to write: a sentence for each photo, or a paragraph of `sentences` about one.

    Random draws should depend only on `id` and the search's seed, so that batch mates change
    nothing. With `may_stop`, the model may end a paragraph sooner. A request with a `question`
    asks for its answer instead, as one text, and may have no photos. `about` is the owner's note,
    and `tone` the story's own.
    """

    id: str
    photos: tuple[Photo, ...]
    sentences: int
    may_stop: bool = False
    question: str | None = None
    answer_format: AnswerFormat | None = None
    about: str | None = None
    tone: str | None = None


def with_notes(prompt: str, about: str | None, tone: str | None) -> str:
    """A prompt that has a request's note before it and its tone after it."""
    if about:
        told = tidy(about).rstrip(".")
        prompt = f"The owner of the photos says: {told}. Use this, and any names in it.\n{prompt}"
    return f"{prompt} Make it {tidy(tone).rstrip('.')}." if tone else prompt


@dataclass(frozen=True)
class Generation:
    """The answer to a request. `cut_short` says that a length limit ended a sentence.

    An answer that is not `aligned` could not be cut into the sentences that were asked for, and may
    have any number. One with a `fault`, which is the reason, has no text worth keeping. The
    fault `is_transient` if it is not the model's own, as a time-out is not. `usage` counts the
    tokens that a server read and wrote for it.
    """

    sentences: tuple[str, ...]
    cut_short: bool = False
    _: KW_ONLY
    aligned: bool = True
    fault: str | None = None
    is_transient: bool = False
    usage: tuple[int, int] = (0, 0)


class Generator(Plugin, ABC):
    """A plugin that turns requests into text, a batch at a time.

    Options come from `--set generator.KEY=VALUE`, and from the flags `--model`, `--endpoint`,
    `--mode`, `--examples`, `--prompt` and `--tone` where it has options of those names. Building
    one must be quick: `load` does the rest.
    `storyctl.testing.check_generator` tests the contract.
    """

    honours: ClassVar[Collection[str]] = ()
    """The `search` settings that it acts on. A user who gives another is told so by name.

    Those that honour `seed` can be asked for several samples, and so be reranked.
    """

    usual_search: Mapping[str, Any] = {}
    """Its own `search` settings. Users can override."""

    reads_descriptions: bool = False
    """True if it reads `Photo.description`, which a describer then writes where it is lacking."""

    reads_notes: bool = False
    """True if it acts on each request's `about` and `tone`. Otherwise `--about` is refused."""

    describer: Mapping[str, Any] = {}
    """Its own `describer` settings. Users can override."""

    paragraph_sentences: int = 4
    """The sentences of a paragraph, unless the user or a stop head decides."""

    has_stop_head: bool = False
    """True, once it is loaded, if it can decide how many sentences a paragraph has."""

    name: str = ""
    """The name that it was chosen by. The core sets it."""

    is_loaded: bool = False
    """True once `load` has been called. The core sets it."""

    answers_questions: ClassVar[bool] = False
    """True if it takes requests with a `question`, so that it can be a judge."""

    keeps_replies: ClassVar[bool] = False
    """True if it keeps all its sound replies in `current_journal()`, so the core need keep none."""

    examples_wanted: int = 0
    """The number of training stories that it shows its model. The core sets `examples` to them."""

    examples: Sequence[Story] = ()

    @classmethod
    def stand_in(cls, options: Mapping[str, Any]) -> str | None:
        """The generator that should take these options, as typed, in its place. None keeps it."""
        return None

    def most_photos(self) -> int | None:
        """About how many photos fit in one story, or None if that is not known.

        A longer story is refused before any work, so this must not fetch or load weights.
        """
        return None

    def load(self) -> None:
        """Fetch and load the model. It is called once, and only if there is something to write."""

    def record(self) -> Mapping[str, Any]:
        """JSON values for all that decides the text but the search. Predictions store them."""
        return {"options": self.options.model_dump(mode="json")}

    @contextmanager
    def reading(self, photos: Sequence[Photo]) -> Iterator[Mapping[Photo, str]]:
        """Get ready for requests about these photos. Yield the unusable ones, with the reasons."""
        yield {} if self.reads_descriptions else faults_of(photos)

    @abstractmethod
    def generate(self, requests: Sequence[Request], search: SearchOptions) -> Sequence[Generation]:
        """One answer for each request, in order."""


Review = Callable[[Sequence[int], Sequence[tuple[str, ...]]], Sequence[int]]
"""Takes unfinished texts after their requests' places, and says which text replaces each."""


class StepwiseGenerator(Generator):
    """A generator that can pause after each sentence, so that reranking chooses among sentences."""

    @abstractmethod
    def generate(
        self, requests: Sequence[Request], search: SearchOptions, review: Review | None = None
    ) -> Sequence[Generation]:
        """After each sentence, every text goes on from the one that `review` names for it."""


def without_trust(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Someone's run may not decide that code is run, or where photos and keys are sent."""
    kept = {key: value for key, value in stored.items() if key not in _NEEDING_TRUST}
    # The served model's name must not be taken for one on the hub.
    served = {"generator": registry.default_name("generator", "endpoint")}
    return served | kept if "endpoint" in stored else kept


def describer_settings(stored: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The user's `describer` settings over those that a run stored."""
    return describer_over(without_trust(stored), config)


def describer_over(usual: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The user's `describer` settings over `usual`, which are trusted."""
    given = config.section("describer")
    if "endpoint" in given:
        # The key and the fields that were meant for one server must not go to another.
        usual = {k: v for k, v in usual.items() if k not in ("key_variable", "body", "omit")}
    if {"model", "endpoint"} & given.keys():
        # Another model may well read signs.
        usual = {k: v for k, v in usual.items() if k != "cautious"}
    return given if "generator" in given else {**usual, **given}


def search_record(generator: Generator, search: SearchOptions) -> dict[str, Any]:
    """The search settings that had an effect."""
    # A journal's keys, which are stored, hold these two only where they are set.
    changed = search.model_dump(exclude_defaults=True)
    unset = {"frequency_penalty", "function_word_share"} - changed.keys()
    used = {*generator.honours, *CORE_SEARCH_KEYS, "rerank_by"} - unset
    return search.model_dump(mode="json", include=used)
