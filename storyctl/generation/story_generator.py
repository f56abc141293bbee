"""Having a decoder write about photo sequences. `train` and `sample` share this path."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from storyctl import __version__
from storyctl.errors import counted, name_some
from storyctl.features.loader import FeatureLoader
from storyctl.generation.reranking import Reranker
from storyctl.generation.sentence_counts import SentenceCounts
from storyctl.nn.decoder import Decoder
from storyctl.processes import current_group
from storyctl.records import Photo, Story, natural_key
from storyctl.reporting import note, progress, warn
from storyctl.search.beam import generate
from storyctl.search.hypothesis import Hypothesis
from storyctl.search.settings import SearchOptions
from storyctl.storage.predictions import Predictions, StoredStory
from storyctl.storage.runs import Run


class ModelInfo(NamedTuple):
    """What predictions record of their model, and its usual count for a paragraph."""

    source: Mapping[str, Any]
    paragraph_sentences: int

    @classmethod
    def of(cls, run: Run) -> Self:
        manifest = run.manifest
        source = {
            "run": str(run.path),
            "system": manifest.system,
            "seed": manifest.seed,
            "features": manifest.encoder.fingerprint,
        }
        return cls(source, manifest.data.paragraph_sentences)


class Written(NamedTuple):
    """A story's tokens, the prompt with the photos that the decoder was shown, and its rewards."""

    prompt: Story
    sentences: tuple[tuple[int, ...], ...]
    scores: Mapping[str, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Narration:
    """`stand_ins` maps a story's bad photos to those shown instead, or to None if all are bad."""

    stories: list[Story]
    stand_ins: dict[str, dict[str, str | None]]
    cut_short: list[str]
    written: dict[str, Written]


class Narrator:
    def __init__(
        self,
        decoder: Decoder[Any],
        loader: FeatureLoader,
        options: SearchOptions,
        author: ModelInfo,
        reranker: Reranker | None = None,
    ) -> None:
        self.decoder, self.loader, self.options = decoder, loader, options
        self._author, self._reranker = author, reranker
        self._counts = SentenceCounts(options, decoder.has_stop_head, author.paragraph_sentences)

    def write(self, subjects: Sequence[Story]) -> Narration:
        """One story for each distinct photo sequence, under the lowest of its ids.

        Further samples that nothing chooses among are all kept, as `ID/2`, `ID/3` and so on.
        """
        prompts = self._prompts(subjects)
        if not self._reranker:
            prompts = [replace(p, id=name) for p in prompts for name in self._sample_names(p)]
        shown = {prompt.id: _with_good_photos(prompt.photos, self.loader) for prompt in prompts}
        written = self._search([replace(p, photos=shown[p.id]) for p in prompts if shown[p.id]])
        stand_ins: dict[str, dict[str, str | None]] = {}
        for prompt in prompts:
            for place, photo in enumerate(prompt.photos):
                if photo not in self.loader:
                    other = shown[prompt.id][place].id if shown[prompt.id] else None
                    stand_ins.setdefault(prompt.id, {})[photo.id] = other
        limit = self.options.max_length
        texts = {name: self._text(found) for name, found in written.items()}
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
        subject: Mapping[str, Any],
        *,
        protocol: str | None = None,
    ) -> Predictions:
        """`subject` says where the photos are from. Subjects with text become the references."""
        counted_by = "+".join(sorted(set(map(self._counts.source, subjects))))
        if counted_by != "photos":
            note(f"Sentence count: {counted_by}.")
        self._warn_about(narration)
        source = {
            "storyctl": __version__,
            **self._author.source,
            **subject,
            "search": self.options.model_dump(mode="json"),
            "sentence_count": counted_by,
            "stand_ins": narration.stand_ins,
            "cut_short": narration.cut_short,
        }
        if self._reranker:
            scores = {name: found.scores for name, found in narration.written.items()}
            source["reranking"] = self._reranker.record() | {"scores": scores}
        return Predictions(
            protocol=protocol,
            source=source,
            stories=[StoredStory.of(story) for story in narration.stories],
            references=[StoredStory.of(story) for story in subjects if story.sentences],
        )

    def _prompts(self, subjects: Sequence[Story]) -> list[Story]:
        """Stories of blank sentences, so that nothing of the human text reaches the decoder."""
        first: dict[tuple[Photo, ...], Story] = {}
        for story in sorted(subjects, key=lambda story: natural_key(story.id)):
            blank = replace(story, sentences=("",) * self._counts.most(story))
            first.setdefault(story.photos, blank)
        return list(first.values())

    def _sample_names(self, prompt: Story) -> list[str]:
        return [prompt.id, *(f"{prompt.id}/{n}" for n in range(2, self.options.draws + 1))]

    def _search(self, prompts: list[Story]) -> dict[str, Written]:
        self.decoder.eval()
        size = max(1, self.options.batch_size // (self.options.draws if self._reranker else 1))
        written: dict[str, Written] = {}
        group = current_group()
        batches = [list(batch) for batch in group.share_batches(prompts, size)]
        with progress("Writing stories", sum(map(len, batches))) as task:
            for chosen in batches:
                found = (
                    self._best_of(chosen, self._reranker) if self._reranker else self._plain(chosen)
                )
                written |= {story.prompt.id: story for story in found}
                task.advance(len(chosen))
        written = {name: story for share in group.gather(written) for name, story in share.items()}
        return {prompt.id: written[prompt.id] for prompt in prompts}

    def _plain(self, prompts: list[Story]) -> Iterator[Written]:
        found = self._write_batch(prompts, [prompt.id for prompt in prompts])
        return map(Written, prompts, (story.sentences for story in found))

    def _best_of(self, prompts: list[Story], reranker: Reranker) -> Iterator[Written]:
        draws = self.options.draws
        repeated = [prompt for prompt in prompts for _ in range(draws)]
        names = [name for prompt in prompts for name in self._sample_names(prompt)]

        def winners(found: list[Hypothesis]) -> list[int]:
            return reranker.winners(
                [repeated[f.story] for f in found], list(map(self._text, found))
            )

        if self.options.rerank_by == "sentence":
            best = self._write_batch(repeated, names, winners)[::draws]
        else:
            found = self._write_batch(repeated, names)
            best = [found[place] for place in winners(found)[::draws]]
        scores = reranker.scores(prompts, list(map(self._text, best)))
        return map(Written, prompts, (story.sentences for story in best), scores)

    def _write_batch(
        self, prompts: list[Story], names: list[str], review: Any = None
    ) -> list[Hypothesis]:
        decoder, source = self.decoder, self._counts.source
        batch = self.loader.batch(prompts, decoder.streams, next(decoder.parameters()).device)
        may_stop = {row for row, prompt in enumerate(prompts) if source(prompt) == "stop-head"}
        return generate(decoder, batch, self.options, names, may_stop=may_stop, review=review)

    def _text(self, story: Written | Hypothesis) -> tuple[str, ...]:
        return tuple(map(self.decoder.tokenizer.decode, story.sentences))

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


def _with_good_photos(photos: tuple[Photo, ...], loader: FeatureLoader) -> tuple[Photo, ...]:
    good = [place for place, photo in enumerate(photos) if photo in loader]
    if len(good) in (0, len(photos)):
        return photos if good else ()
    nearest = (min(good, key=lambda other: abs(other - place)) for place in range(len(photos)))
    return tuple(photos[place] for place in nearest)
