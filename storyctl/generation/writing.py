"""Turning photo sequences into requests, and the answers into stories and predictions."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from storyctl import __version__
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.journal import current_journal, digest_of, photo_keys
from storyctl.generation.generator import Generation, Generator, Request, search_record
from storyctl.generation.requests import (
    ask,
    batch_size,
    note_tokens,
)
from storyctl.records import Photo, Story, natural_key
from storyctl.reporting import note, warn
from storyctl.search.settings import SearchOptions
from storyctl.storage.predictions import Predictions, StoredStory

if TYPE_CHECKING:
    from storyctl.generation.reranking import Reranker

_GENERATION = TypeAdapter(Generation)
# It is not the release's version, so that an upgrade keeps the stories that were paid for.
_KEY_VERSION = "0.1.0"


@dataclass(frozen=True, kw_only=True)
class WrittenStories:
    """The `stories` that were written about `inputs`, with all that their predictions record.

    `stand_ins` maps a story's bad photos to those shown instead, or to None if all are bad.
    """

    stories: list[Story]
    inputs: Sequence[Story]
    answers: dict[Request, Generation]
    stand_ins: dict[str, dict[str, str | None]]
    generator: Generator
    search: SearchOptions
    reranking: dict[str, Any] | None = None
    describer: Mapping[str, Any] | None = None

    @property
    def faults(self) -> dict[str, str]:
        """The reason for each story that is empty because the generator failed on it."""
        return {r.id: answer.fault for r, answer in self.answers.items() if answer.fault}

    def predictions(self, origin: Mapping[str, Any], *, protocol: str | None = None) -> Predictions:
        """`origin` says where the photos are from. Inputs that have text become the references."""
        generator, search, answers = self.generator, self.search, self.answers
        if (faults := self.faults) and len(faults) == len(answers):
            name, reason = next(iter(faults.items()))
            raise StoryctlError(
                f"No story was written. The first, {name}, failed because {reason}.",
                hint="Repeat the command once that is mended.",
            )
        sources = {_sentence_count(story, generator, search)[1] for story in self.inputs}
        if (counted_by := "+".join(sorted(sources))) != "photos":
            note(f"Sentence count: {counted_by}.")
        if search.sentences and "photos" in sources:
            warn("--sentences counts only for one photo. A story has one sentence for each photo.")
        cut_short = [request.id for request, answer in answers.items() if answer.cut_short]
        unaligned = [request.id for request, answer in answers.items() if not answer.aligned]
        self._warn_of(cut_short, unaligned)
        source = {
            "storyctl": __version__,
            **({"generator": generator.name} if generator.name else {}),
            **generator.record(),
            **origin,
            **({"describer": self.describer} if self.describer else {}),
            "search": search_record(generator, search),
            "sentence_count": counted_by,
            "stand_ins": self.stand_ins,
            "cut_short": cut_short,
        }
        rare = {
            "unaligned": unaligned,
            "faults": faults,
            "tokens": note_tokens(answers.values()),
            "reranking": self.reranking,
        }
        described = generator.reads_descriptions
        return Predictions(
            protocol=protocol,
            source=source | {name: value for name, value in rare.items() if value},
            stories=[StoredStory.of(story, described=described) for story in self.stories],
            references=[
                StoredStory.of(replace(story, about=None, tone=None))
                for story in self.inputs
                if story.sentences
            ],
        )

    def _warn_of(self, cut_short: Sequence[str], unaligned: Sequence[str]) -> None:
        if names := cut_short:
            warn(
                f"Sentences were stopped at the limit of {self.search.max_length} tokens "
                f"(search.max_length) in {counted(len(names), 'story')}: {name_some(names)}."
            )
        if names := unaligned:
            warn(
                f"The text of {counted(len(names), 'story')} is unaligned, since it does not have "
                f"the sentences that were asked for: {name_some(names)}."
            )
        by_reason = defaultdict(list)
        for name, reason in self.faults.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            warn(f"Left empty, because {reason}: {name_some(names)}.")
        blank = [name for name, photos in self.stand_ins.items() if None in photos.values()]
        if names := [name for name in self.stand_ins if name not in blank]:
            warn(
                "The nearest good photo stood in for a bad one in "
                f"{counted(len(names), 'story')}: {name_some(names)}."
            )
        if blank:
            warn(f"Left empty, for want of any good photo: {name_some(blank)}.")


def write_stories(
    generator: Generator,
    inputs: Sequence[Story],
    search: SearchOptions,
    bad: Container[Photo],
    reranker: "Reranker | None" = None,
) -> WrittenStories:
    """Have a loaded generator write about inputs whose photos are ready. Training calls this too.

    Each distinct photo sequence gets one story, under the lowest of its ids. Further samples that
    nothing chooses among are all kept, as `ID/2`, `ID/3` and so on. The nearest good photo stands
    in for one that is `bad`.
    """
    blanks = _blank_stories(inputs, generator, search)
    if not reranker:
        blanks = [replace(s, id=name) for s in blanks for name in search.sample_names(s.id)]
    prompts: dict[Request, Story] = {}
    stand_ins: dict[str, dict[str, str | None]] = defaultdict(dict)
    for blank in blanks:
        shown = _with_good_photos(blank.photos, bad)
        for place, photo in enumerate(blank.photos):
            if photo in bad:
                stand_ins[blank.id][photo.id] = shown[place].id if shown else None
        if shown:
            request = Request(
                id=blank.id,
                photos=shown,
                sentences=len(blank.sentences),
                may_stop=_sentence_count(blank, generator, search)[1] == "stop-head",
                about=blank.about,
                tone=blank.tone,
            )
            prompts[request] = replace(blank, photos=shown)
    requests = list(prompts)
    found = ask(
        generator,
        requests,
        search,
        _JournalledBatches(requests, generator, search, reranker),
        task="Writing stories",
        answering=partial(reranker.best_of, generator, prompts) if reranker else None,
    )
    answers = dict(zip(requests, found, strict=True))
    texts = {r.id: tuple(answer.sentences) for r, answer in answers.items() if not answer.fault}
    return WrittenStories(
        stories=[replace(s, sentences=texts.get(s.id, s.sentences)) for s in blanks],
        inputs=inputs,
        answers=answers,
        stand_ins=dict(stand_ins),
        generator=generator,
        search=search,
        reranking=reranker.record_of(prompts, answers) if reranker else None,
    )


class _JournalledBatches:
    """Stories in the command's journal, a batch to a line, since batch mates can change a text.

    A line lists `[answer, null]` for each request, and `null` for one that failed.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        generator: Generator,
        search: SearchOptions,
        reranker: "Reranker | None",
    ) -> None:
        self._journal = current_journal()
        self._places: dict[Request, tuple[int, int]] = {}
        self._keys: list[Any] = []
        if not self._journal.path:
            return
        record, size = generator.record(), batch_size(search)
        settings = [search_record(generator, search), reranker and reranker.record()]
        recipe = digest_of([_KEY_VERSION, generator.name, record, *settings])
        # A tone among the generator's options is in the recipe already.
        tones = {None, *(part.get("tone") for part in record.values() if isinstance(part, Mapping))}

        def key_of(r: Request) -> list[Any]:
            notes = [r.about, r.tone] if r.about or r.tone not in tones else []
            return [r.id, r.sentences, r.may_stop, photo_keys(r.photos), *notes]

        self._places = {request: divmod(n, size) for n, request in enumerate(requests)}
        self._keys = [
            [recipe, list(map(key_of, requests[start : start + size]))]
            for start in range(0, len(requests), size)
        ]
        self._lines = [self._journal.get(key) or [None] * len(key[1]) for key in self._keys]

    def get(self, request: Request) -> Generation | None:
        if request not in self._places:
            return None
        batch, row = self._places[request]
        entry = self._lines[batch][row]
        return _GENERATION.validate_python(entry[0]) if entry else None

    def put(self, answers: Mapping[Request, Generation]) -> None:
        changed = set()
        for request in answers.keys() & self._places.keys():
            batch, row = self._places[request]
            self._lines[batch][row] = [_GENERATION.dump_python(answers[request]), None]
            changed.add(batch)
        for batch in sorted(changed):
            self._journal.put(self._keys[batch], self._lines[batch])


def _blank_stories(
    inputs: Sequence[Story], generator: Generator, search: SearchOptions
) -> list[Story]:
    """The distinct inputs with blank sentences, so that no human text reaches the generator."""
    if search.sentences == "stop" and not generator.has_stop_head:
        raise StoryctlError(
            "This decoder has no stop head to count a paragraph's sentences.",
            hint="Use --sentences N, or --sentences reference.",
        )
    first: dict[object, Story] = {}
    for story in sorted(inputs, key=lambda story: natural_key(story.id)):
        blank = replace(story, sentences=("",) * _sentence_count(story, generator, search)[0])
        seen = story.photos if generator.reads_descriptions else story.photo_ids
        notes = (story.about, story.tone) if generator.reads_notes else None
        first.setdefault((seen, notes), blank)
    return list(first.values())


def _sentence_count(story: Story, generator: Generator, search: SearchOptions) -> tuple[int, str]:
    """The most sentences to write, and what decided that, as predictions record it."""
    if len(story.photos) > 1:
        return len(story.photos), "photos"
    if isinstance(search.sentences, int):
        return search.sentences, "user"
    if search.sentences == "reference" and story.sentences:
        return min(len(story.sentences), search.max_sentences), "reference"
    if search.sentences == "reference":
        return search.max_sentences, "maximum"
    if generator.has_stop_head:
        return search.max_sentences, "stop-head"
    return generator.paragraph_sentences, "default"


def _with_good_photos(photos: tuple[Photo, ...], bad: Container[Photo]) -> tuple[Photo, ...]:
    good = [place for place, photo in enumerate(photos) if photo not in bad]
    if len(good) in (0, len(photos)):
        return photos if good else ()
    nearest = (min(good, key=lambda other: abs(other - place)) for place in range(len(photos)))
    return tuple(photos[place] for place in nearest)
