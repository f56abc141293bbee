"""The plain dataset format: JSON Lines, one human text a line."""

import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError, counted
from storyctl.files.fields import Fields, canonical_split
from storyctl.records import Photo, Story


def parse_story_lines(
    lines: Iterable[tuple[int, Any]], path: Path, *, photo: Callable[[str], Photo] = Photo
) -> list[Story]:
    """Turn numbered records into stories. A photo's id is its path as written, tidied."""
    stories = []
    first_seen: dict[str, int] = {}
    for number, record in lines:
        story = _story(Fields(record, f"{path}, line {number}"), photo)
        if (earlier := first_seen.setdefault(story.id, number)) != number:
            raise StoryctlError(
                f"{path}, line {number}: the id {story.id} is already used on line {earlier}.",
                hint="Give every text its own id.",
            )
        stories.append(story)
    return stories


def _story(fields: Fields, photo: Callable[[str], Photo]) -> Story:
    story_id, sentences = fields.id("id"), fields.texts("sentences")
    names = [] if fields.get("photos") is None else fields.texts("photos")
    if not sentences:
        raise fields.fault("sentences", "a list of at least one sentence")
    if not all(name.strip() and "\0" not in name for name in names):
        raise fields.fault("photos", "a list of paths, relative to this file")
    if len(names) > 1 and len(names) != len(sentences):
        raise StoryctlError(
            f"{fields.place}: {counted(len(names), 'photo')} "
            f"but {counted(len(sentences), 'sentence')}.",
            hint="A story has one sentence a photo; a paragraph has exactly one photo.",
        )
    split = fields.optional_id("split")
    return Story(
        id=story_id,
        album=fields.optional_id("album"),
        split=canonical_split(split) if split else None,
        photos=tuple(photo(posixpath.normpath(name.strip().replace("\\", "/"))) for name in names),
        sentences=tuple(sentences),
    )
