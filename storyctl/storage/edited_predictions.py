"""Saved predictions as their owner has edited them: checked, and with their photos found again."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import read_json
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.storage.predictions import Predictions, StoredStory
from storyctl.workspace import resolve

Edits = Mapping[tuple[str, int], str]
"""Sentences, each by its photo's id and its count among the sentences about that photo."""


def read_edited(path: Path) -> Predictions:
    """Read predictions, and refuse an edit that would put a sentence with the wrong photo."""
    predictions = Predictions.parse(document := read_json(path), path)
    if not predictions.stories:
        raise StoryctlError(f"{path} has no stories.", hint='Put them back under "stories".')
    for story, typed in zip(predictions.stories, document["stories"], strict=True):
        place = f"{path}, story {story.id}"
        if unknown := [key for key in typed if key not in StoredStory.model_fields]:
            keys = ", ".join(StoredStory.model_fields)
            warn(f"{place}: {name_some(unknown)} is not read. A story has {keys}.")
        photos = counted(len(story.photos), "photo")
        is_excused = story.id in predictions.source.get("unaligned", ()) or len(story.photos) == 1
        is_aligned = story.photos and len(story.sentences) == len(story.photos)
        if predictions.has_own_photos and not (is_aligned or is_excused):
            raise StoryctlError(
                f"{place}: {photos} but {counted(len(story.sentences), 'sentence')}.",
                hint='Keep one entry of "sentences" for each of "photos", in the same order. '
                'An entry may hold several sentences, or be empty ("").',
            )
        if story.descriptions and len(story.descriptions) != len(story.photos):
            count = counted(len(story.descriptions), "description")
            warn(f"{place}: {photos} but {count}, so the descriptions are not shown.")
            story.descriptions = None
    return predictions


def with_photo_files(predictions: Predictions, saved_as: Path | None) -> list[Story]:
    """The stories about one's own photos, each photo with its file.

    A photo is where it was when the story was written. One that was added since is beside the
    story's other photos. If the album has moved, it is looked for near the file `saved_as`.
    """
    recorded, stories = predictions.own_files, []
    moved: dict[Path, None] = {}
    for story in map(StoredStory.story, predictions.stories):
        photos = []
        for name in story.photo_ids:
            usual = _usual_places(name, story, recorded)
            near = [p for place in usual for p in _near(saved_as, place)] if saved_as else []
            if not (file := next((p for p in [*usual, *near] if p.is_file()), None)):
                raise StoryctlError(
                    f"{saved_as or 'The predictions'}, story {story.id}: there is no photo "
                    f"{name} at {usual[0]}, or near this file.",
                    hint="Correct its name, or put this file in the photos' folder or beside it.",
                )
            if file not in usual:
                moved[file.parent] = None
            photos.append(Photo(name, file))
        stories.append(replace(story, photos=tuple(photos)))
    if moved:
        note(f"Photos: found in {name_some(moved)}.")
    return stories


def _usual_places(name: str, story: Story, recorded: Mapping[str, Path]) -> list[Path]:
    if name in recorded:
        return [recorded[name]]
    others = [recorded[other] for other in story.photo_ids if other in recorded]
    folders = dict.fromkeys(file.parent for file in others or recorded.values())
    return [folder / name for folder in folders] or [resolve(story.id) / name]


def _near(saved_as: Path, place: Path) -> Iterator[Path]:
    """Each ending of a path, longest first, below the predictions' folder."""
    # This kind of path is cut at either slash, so a file from Windows works too.
    path = PureWindowsPath(place)
    parts = path.parts[1:] if path.anchor else path.parts
    return (saved_as.parent.joinpath(*parts[start:]) for start in range(len(parts)))


def with_checksums(predictions: Predictions) -> Predictions:
    """Record a checksum of each sentence and description, by which later edits are recognised."""
    texts = (text for s in predictions.stories for text in [*s.sentences, *(s.descriptions or ())])
    checksums = sorted({_checksum(text) for text in texts if text})
    return predictions.model_copy(update={"source": predictions.source | {"checksums": checksums}})


def edited_sentences(predictions: Predictions) -> Edits:
    """The sentences that are their owner's and not the model's."""
    return {
        place: story.sentences[number]
        for place, story, number in _places(predictions)
        if _is_edited(story.sentences[number], predictions)
    }


def read_reworded(path: Path) -> Predictions | None:
    """Read predictions as `read_edited` does, or return None if no sentence of them is edited."""
    return read_edited(path) if edited_sentences(Predictions.read(path)) else None


def needs_no_model(predictions: Predictions, inputs: Sequence[Story]) -> bool:
    """Whether the predictions tell the inputs' photos, with no text emptied or described anew."""
    stories = predictions.stories
    descriptions = [text for story in stories for text in story.descriptions or ()]
    return (
        all(text and not _is_edited(text, predictions) for text in descriptions)
        and all(text.strip() for story in stories for text in story.sentences)
        and {p for s in stories for p in s.photos} == {p for s in inputs for p in s.photo_ids}
    )


def put_back(edits: Edits, predictions: Predictions) -> None:
    """Put edited sentences in place of those that were written anew about the same photos."""
    left = dict(edits)
    for place, story, number in _places(predictions):
        story.sentences[number] = left.pop(place, story.sentences[number])
    for (photo, _), sentence in left.items():
        warn(f"The new story has no place for your sentence about {photo}: {sentence}")


def _places(predictions: Predictions) -> Iterator[tuple[tuple[str, int], StoredStory, int]]:
    """Yield each sentence's key among `Edits`, with its story and its number there."""
    counts: Counter[str] = Counter()
    for story in predictions.stories:
        for number in range(len(story.sentences) if story.photos else 0):
            counts[photo := story.photos[min(number, len(story.photos) - 1)]] += 1
            yield (photo, counts[photo]), story, number


def _is_edited(text: str, predictions: Predictions) -> bool:
    written = predictions.source.get("checksums")
    return isinstance(written, list) and bool(text.strip()) and _checksum(text) not in written


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
