"""`Storyteller`: a generator with its describer, ready to write about any number of albums."""

import zlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from storyctl.config import Config
from storyctl.data.dataset import DataOptions, open_dataset
from storyctl.data.own_photos import Corrections, sequences_from, with_corrections
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.photos import faults_of
from storyctl.generation.describer import Describer
from storyctl.generation.generator import Generator, describer_over
from storyctl.generation.loading import search_for
from storyctl.generation.requests import (
    load_generator,
    require_all,
    unusable_photos,
)
from storyctl.generation.writing import WrittenStories, write_stories
from storyctl.processes import current_group
from storyctl.records import Photo, Story, hold_out_album_of
from storyctl.reporting import note, quietly, warn
from storyctl.search.settings import SearchOptions
from storyctl.workspace import PathLike, as_paths, in_workspace, resolve, workspace_folder

# Up to VIST's length, a story is not worth the second that it takes to measure a model's room.
_USUAL_PHOTOS = 5


class Storyteller:
    """A generator with its describer, as `load` returns it. Each is loaded on first use.

    A story that fails is an error. With `accept_refusals`, one that the model itself will not write
    is left empty.
    """

    def __init__(
        self, generator: Generator, config: Config, *, accept_refusals: bool = False
    ) -> None:
        self._generator, self._config, self._workspace = generator, config, workspace_folder()
        self._accepts_refusals, usual = accept_refusals, dict(generator.describer)
        if usual.get("generator") == generator.name and "max_length" in generator.honours:
            # A model that needs more tokens for a sentence needs them for a description too.
            with quietly():
                most = search_for(generator, config.section("search")).max_length
            usual["max_length"] = max(most, generator.usual_search.get("max_length", most))
        accepting = {"accept_refusals": True} if accept_refusals else {}
        self._describer = Describer(describer_over(usual, config) | accepting)

    def generate(
        self,
        photos: PathLike | Sequence[PathLike],
        *,
        about: str | None = None,
        tone: str | None = None,
        pick: int | None = None,
        order: str | None = None,
        describe: Corrections | None = None,
        **search: Any,
    ) -> Story:
        """Write a story about some photos or a folder, or a paragraph about one photo.

        `about` says who, where and why, and `tone` how it should sound. `pick` tells only that many
        of the photos, and `order` is `time` or `name`. `describe` maps photos to descriptions of
        your own. The other keywords are `search` settings, such as `beam` or `temperature`.
        """
        with in_workspace(self._workspace):
            sequences = sequences_from(as_paths(photos), pick=pick, order=order)
            inputs = with_corrections(sequences, None, describe)
            if len(inputs) != 1 or (search.get("samples", 1) != 1 and not search.get("rerank")):
                raise StoryctlError(
                    "generate writes exactly one story.",
                    hint="Give it photos or one folder. `sample` writes several stories.",
                )
            corrected = bool(describe)
            written = self.write(inputs, about=about, tone=tone, search=search, corrected=corrected)
            return written.stories[0]

    def write(
        self,
        inputs: Sequence[Story],
        *,
        about: str | None = None,
        tone: str | None = None,
        search: Mapping[str, Any] | None = None,
        corrected: bool = False,
        bad_photos: str = "stop",
        once: bool = False,
        attention: Path | None = None,
    ) -> WrittenStories:
        """Write a story about the photos of each input.

        `corrected` says that the user gave descriptions. `bad_photos` is as in the `data`
        settings. With `once`, the describer's memory is freed before the generator is loaded.
        `attention` is a folder for pictures of the regions that each sentence attended to.
        """
        generator, reranker = self._generator, None
        # Whatever may be refused comes before the photos are read, or a model is downloaded.
        options = self._search(search or {})
        inputs = self._with_notes(inputs, about, tone)
        self._require_room(inputs)
        if corrected and not generator.reads_descriptions:
            raise StoryctlError(
                "This model does not read descriptions.",
                hint="Leave them out, or use the default storyteller: --model default.",
            )
        if options.rerank:
            from storyctl.generation.reranking import Reranker

            reranker = Reranker(options, self._config.section("reward"), inputs)
        if generator.examples_wanted:
            generator.examples = self._examples(inputs)
        bad: dict[Photo, str] = {}
        if generator.reads_descriptions:
            inputs, bad = self._describer.describe(inputs, refuse=bad_photos == "stop")
            if once:
                self._describer.unload()
        photos = list(dict.fromkeys(photo for story in inputs for photo in story.photos))
        with generator.reading([photo for photo in photos if photo not in bad]) as unread:
            bad |= unread
            if bad and (bad_photos == "stop" or len(bad) == len(photos)):
                raise unusable_photos(bad)
            for photo, reason in bad.items():
                warn(f"Bad photo: {photo.path or photo.id} ({reason}).")
            if bad_photos != "empty" and not self._accepts_refusals:
                _require_a_good_photo(inputs, bad)
            load_generator(generator)
            if "method" in generator.honours:
                note(f"Search: {options.description}.")
            written = write_stories(generator, inputs, options, bad, reranker)
            named = {request.id: answer for request, answer in written.answers.items()}
            require_all(named, "story", accept=self._accepts_refusals, flag="--accept-refusals")
            if attention and current_group().is_main:
                from storyctl.generation.attention import draw_attention

                draw_attention(generator, written.answers, attention)
        return replace(written, describer=self._describer.record)

    def _search(self, changes: Mapping[str, Any]) -> SearchOptions:
        given = self._config.overlaid({"search": changes}).section("search")
        options = search_for(self._generator, given)
        has_lengths = {"min_length", "max_length"} <= {*self._generator.honours}
        if has_lengths and "min_length" in given and options.min_length > options.max_length:
            warn(
                f"search.min_length ({options.min_length}) is above search.max_length "
                f"({options.max_length}), so every sentence is cut at {options.max_length} tokens."
            )
        return options

    def _require_room(self, inputs: Sequence[Story]) -> None:
        longer = [story for story in inputs if len(story.photos) > _USUAL_PHOTOS]
        most = self._generator.most_photos() if longer else None
        for story in longer:
            if most is not None and len(story.photos) > most:
                raise StoryctlError(
                    f"The story {story.id} has {len(story.photos):,} photos, and this model has "
                    f"room for about {most:,} in one story.",
                    hint="Shorten the dataset's stories, or use a model with a longer context."
                    if story.split
                    else f"Add --pick {max(1, min(most, 8))} to tell that many of them.",
                )

    def _with_notes(
        self, inputs: Sequence[Story], about: str | None, tone: str | None
    ) -> list[Story]:
        """The inputs with the note and tone that they will be told with. The user's beat theirs."""
        generator, config = self._generator, self._config
        about, tone = (text and text.strip() for text in (about, tone))
        usual = config.section("generator").get("tone") or config.section("decoder").get("tone")
        usual = str(usual) if usual else None
        if generator.reads_notes:
            return [
                replace(story, about=about or story.about, tone=tone or usual or story.tone)
                for story in inputs
            ]
        if about or tone:
            raise StoryctlError(
                f"This model cannot use {'a note (--about)' if about else 'a tone'}.",
                hint="Leave it out, or use the default storyteller: --model default.",
            )
        if any(story.about or story.tone for story in inputs):
            note('This model reads no "about" or "tone", so those of the dataset are not used.')
        # A generator may still have an option of its own for the tone.
        return [replace(story, about=None, tone=usual) for story in inputs]

    def _examples(self, inputs: Sequence[Story]) -> list[Story]:
        data = self._config.options("data", DataOptions)
        chosen = _choose_examples(self._generator.examples_wanted, data, inputs)
        if self._generator.reads_descriptions:
            return self._describer.describe(chosen, refuse=True).stories
        if bad := faults_of([photo for story in chosen for photo in story.photos]):
            raise unusable_photos(bad)
        return chosen


def _require_a_good_photo(stories: Sequence[Story], bad: Container[Photo]) -> None:
    if names := [story.id for story in stories if all(photo in bad for photo in story.photos)]:
        raise StoryctlError(
            f"There is no good photo for {counted(len(names), 'story')}: {name_some(names)}.",
            hint="Restore the photos, or leave such stories empty: --set data.bad_photos=empty.",
        )


def _choose_examples(count: int, data: DataOptions, inputs: Sequence[Story]) -> list[Story]:
    """Training stories of the inputs' kind, each from an album of its own that no input shares.

    They are in a fixed random order, so that asking for more keeps the first ones.
    """
    path = data.path or resolve("data")
    with quietly():
        dataset = open_dataset(path, reader_name=data.reader, columns=data.columns)
        dataset.photos()
    seen = {photo.id for story in inputs for photo in story.photos}
    albums = set(map(hold_out_album_of, inputs))
    are_paragraphs = all(len(story.photos) == 1 for story in inputs)
    by_album = {
        hold_out_album_of(story): story
        for story in (dataset.split("train") if "train" in dataset.splits else ())
        if story.sentences
        and (len(story.photos) == 1) == are_paragraphs
        and seen.isdisjoint(story.photo_ids)
    }
    names = sorted(by_album.keys() - albums, key=lambda name: (zlib.crc32(name.encode()), name))
    if len(names) < count:
        kind = "paragraphs" if are_paragraphs else "stories"
        raise StoryctlError(
            f"The train split of {path} has {kind} of {counted(len(names), 'other album')}, "
            f"which is too few for {counted(count, 'example')}.",
            hint="Lower --examples, or name a dataset with a train split in --data.",
        )
    chosen = [by_album[name] for name in names[:count]]
    note(f"Examples: {', '.join(story.id for story in chosen)}, from the train split of {path}.")
    return chosen
