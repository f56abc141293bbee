"""The plain dataset format: JSON Lines, one human text a line."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from storyctl.data.columns import names_a_text, names_photos
from storyctl.data.fields import Fields, canonical_split
from storyctl.errors import StoryctlError, counted
from storyctl.records import Photo, Story


def is_story_line(record: Any) -> bool:
    """Whether a record is in this format, and does not keep its photos under another name."""
    if not isinstance(record, dict):
        return False
    keys = {key.strip().lower(): value for key, value in record.items()}
    if "id" not in keys or not isinstance(keys.get("sentences", keys.get("descriptions")), list):
        return False
    if "sentences" not in keys and any(map(names_a_text, keys)):
        return False
    return "photos" in keys or not any(map(names_photos, keys))


def parse_story_lines(
    lines: Iterable[tuple[int, Any]],
    path: Path,
    *,
    photo: Callable[[str], Photo] = Photo,
    may_be_untold: bool = False,
) -> list[Story]:
    """Turn numbered records into stories. A photo's id is its path as written, tidied.

    With `may_be_untold`, a record that has descriptions needs no sentences.
    """
    stories = []
    first_seen: dict[str, int] = {}
    for number, record in lines:
        story = _story(Fields(record, f"{path}, line {number}"), photo, may_be_untold)
        if (earlier := first_seen.setdefault(story.id, number)) != number:
            raise StoryctlError(
                f"{path}, line {number}: the id {story.id} is already used on line {earlier}.",
                hint="Give every text its own id.",
            )
        stories.append(story)
    return stories


def _story(fields: Fields, photo: Callable[[str], Photo], may_be_untold: bool) -> Story:
    is_untold = may_be_untold and fields.get("descriptions") and not fields.get("sentences")
    story_id, sentences = fields.id("id"), [] if is_untold else fields.texts("sentences")
    names = [] if fields.get("photos") is None else fields.texts("photos")
    if not (sentences or is_untold):
        raise fields.fault("sentences", "a list of at least one sentence")
    if not all(name.strip() and "\0" not in name for name in names):
        raise fields.fault("photos", "a list of paths, relative to this file")
    if sentences and len(names) > 1 and len(names) != len(sentences):
        raise StoryctlError(
            f"{fields.place}: {counted(len(names), 'photo')} "
            f"but {counted(len(sentences), 'sentence')}.",
            hint="A story has one sentence a photo; a paragraph has exactly one photo.",
        )
    photos = (photo(posixpath.normpath(name.strip().replace("\\", "/"))) for name in names)
    split = fields.optional_id("split")
    return Story(
        id=story_id,
        album=fields.optional_id("album"),
        split=canonical_split(split) if split else None,
        photos=with_descriptions(tuple(photos), fields),
        sentences=tuple(sentences),
        about=fields.optional_text("about"),
        tone=fields.optional_text("tone"),
    )


def with_descriptions(photos: tuple[Photo, ...], fields: Fields) -> tuple[Photo, ...]:
    """The photos with the record's `descriptions`. A blank or null one counts as not given."""
    texts = fields.get("descriptions")
    if not texts or not photos:
        return photos
    texts = [texts] if isinstance(texts, str) else texts
    is_texts = isinstance(texts, list) and all(isinstance(text, str | None) for text in texts)
    if not is_texts or len(texts) != len(photos):
        raise fields.fault("descriptions", f"a list of {counted(len(photos), 'text')}, one a photo")
    pairs = zip(photos, texts, strict=True)
    return tuple(replace(photo, description=(text or "").strip() or None) for photo, text in pairs)
