"""Having a decoder write about photo sequences. `train` and `sample` share this path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from storyctl import __version__
from storyctl.errors import counted, name_some
from storyctl.nn.decoder import Decoder
from storyctl.nn.feed import Feed
from storyctl.records import Photo, Story, natural_key
from storyctl.reporting import note, progress, warn
from storyctl.search.settings import SearchOptions
from storyctl.search.writer import write_stories
from storyctl.storage.predictions import Predictions, StoredStory
from storyctl.storage.runs import Run
from storyctl.workflows.sentence_counts import SentenceCounts


class Written(NamedTuple):
    """A story's tokens, and the prompt with the photos that the decoder was shown."""

    prompt: Story
    sentences: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Narration:
    """`stand_ins` maps a story's bad photos to those shown instead, or to None if all are bad."""

    stories: list[Story]
    stand_ins: dict[str, dict[str, str | None]]
    cut_short: list[str]
    written: dict[str, Written]


@dataclass(frozen=True, kw_only=True)
class Narrator:
    run: Run
    decoder: Decoder[Any]
    feed: Feed
    options: SearchOptions

    @property
    def _counts(self) -> SentenceCounts:
        usual = self.run.manifest.data.paragraph_sentences
        return SentenceCounts(self.options, self.decoder.has_stop_head, usual)

    def check(self) -> None:
        """Refuse a search that this decoder cannot do."""
        _ = self._counts

    def write(self, subjects: Sequence[Story]) -> Narration:
        """One story for each distinct photo sequence, under the lowest of its ids."""
        prompts = self._prompts(subjects)
        shown = {prompt.id: _with_good_photos(prompt.photos, self.feed) for prompt in prompts}
        usable = [replace(p, photos=shown[p.id]) for p in prompts if shown[p.id]]
        written = self._search(usable)
        stand_ins: dict[str, dict[str, str | None]] = {}
        for prompt in prompts:
            for place, photo in enumerate(prompt.photos):
                if photo not in self.feed:
                    other = shown[prompt.id][place].id if shown[prompt.id] else None
                    stand_ins.setdefault(prompt.id, {})[photo.id] = other
        decode, limit = self.decoder.tokenizer.decode, self.options.max_length
        texts = {name: tuple(map(decode, found.sentences)) for name, found in written.items()}
        return Narration(
            stories=[replace(p, sentences=texts.get(p.id, p.sentences)) for p in prompts],
            stand_ins=stand_ins,
            cut_short=[
                n for n, found in written.items() if max(map(len, found.sentences)) >= limit
            ],
            written=written,
        )

    def predictions(
        self,
        subjects: Sequence[Story],
        narration: Narration,
        *,
        split: str | None = None,
        protocol: str | None = None,
    ) -> Predictions:
        """Record how the stories were written. Subjects with sentences become the references."""
        counted_by = "+".join(sorted(set(map(self._counts.source, subjects))))
        if counted_by != "photos":
            note(f"Sentence count: {counted_by}.")
        self._warn_about(narration)
        manifest = self.run.manifest
        return Predictions(
            protocol=protocol,
            source={
                "storyctl": __version__,
                "run": str(self.run.path),
                "system": manifest.system,
                "seed": manifest.seed,
                "features": manifest.encoder.fingerprint,
                "split": split,
                "search": self.options.model_dump(mode="json"),
                "sentence_count": counted_by,
                "stand_ins": narration.stand_ins,
                "cut_short": narration.cut_short,
            },
            stories=[StoredStory.of(story) for story in narration.stories],
            references=[StoredStory.of(story) for story in subjects if story.sentences],
        )

    def _prompts(self, subjects: Sequence[Story]) -> list[Story]:
        """Stories of blank sentences, so that nothing of the human text reaches the decoder."""
        counts = self._counts
        first: dict[tuple[Photo, ...], Story] = {}
        for story in sorted(subjects, key=lambda story: natural_key(story.id)):
            first.setdefault(story.photos, replace(story, sentences=("",) * counts.most(story)))
        return list(first.values())

    def _search(self, prompts: list[Story]) -> dict[str, Written]:
        decoder, options = self.decoder.eval(), self.options
        device = next(decoder.parameters()).device
        written, source = {}, self._counts.source
        with progress("Writing stories", len(prompts)) as task:
            for start in range(0, len(prompts), options.batch_size):
                chosen = prompts[start : start + options.batch_size]
                names = [prompt.id for prompt in chosen]
                batch = self.feed.batch(chosen, decoder.streams, device)
                may_stop = {row for row, p in enumerate(chosen) if source(p) == "stop-head"}
                found = write_stories(decoder, batch, options, names, may_stop=may_stop)
                for prompt, story in zip(chosen, found, strict=True):
                    written[prompt.id] = Written(prompt, story.sentences)
                task.advance(len(chosen))
        return written

    def _warn_about(self, narration: Narration) -> None:
        if names := narration.cut_short:
            warn(
                f"Sentences were stopped at the limit of {self.options.max_length} tokens "
                f"(search.max_length) in {counted(len(names), 'story')}: {name_some(names)}."
            )
        blank = [name for name, photos in narration.stand_ins.items() if None in photos.values()]
        if names := [name for name in narration.stand_ins if name not in blank]:
            warn(
                "The nearest good photo stood in for a bad one in "
                f"{counted(len(names), 'story')}: {name_some(names)}."
            )
        if blank:
            warn(f"Left empty, for want of any good photo: {name_some(blank)}.")


def _with_good_photos(photos: tuple[Photo, ...], feed: Feed) -> tuple[Photo, ...]:
    good = [place for place, photo in enumerate(photos) if photo in feed]
    if len(good) in (0, len(photos)):
        return photos if good else ()
    nearest = (min(good, key=lambda other: abs(other - place)) for place in range(len(photos)))
    return tuple(photos[place] for place in nearest)
