"""Saved predictions as their owner has edited them: checked, and with their photos found again."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import read_json
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.storage.predictions import Predictions, StoredStory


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
    recorded, stories, moved = predictions.own_files, [], {}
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
    return [folder / name for folder in folders] or [Path(story.id, name)]


def _near(saved_as: Path, place: Path) -> Iterator[Path]:
    """Each ending of a path, longest first, below the predictions' folder."""
    # This kind of path is cut at either slash, so a file from Windows works too.
    path = PureWindowsPath(place)
    parts = path.parts[1:] if path.anchor else path.parts
    return (saved_as.parent.joinpath(*parts[start:]) for start in range(len(parts)))


def checksums(predictions: Predictions) -> list[int]:
    """A checksum of each sentence and description, by which later edits can be recognised."""
    texts = (text for s in predictions.stories for text in [*s.sentences, *(s.descriptions or ())])
    return sorted({_checksum(text) for text in texts if text})


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
