"""The annotations of VIST's story-in-sequence files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from storyctl.data.fields import Fields
from storyctl.errors import StoryctlError
from storyctl.records import Photo, Story, natural_key

_ORDER = "worker_arranged_photo_order"


class _Annotation(NamedTuple):
    album: str
    photo: str
    text: str


def parse_vist(
    document: Any, path: Path, *, split: str | None, photo: Callable[[str], Photo] = Photo
) -> list[Story]:
    """Group annotations into stories, sorted by id, whatever order the records came in."""
    annotations = Fields(document, str(path)).get("annotations")
    if not isinstance(annotations, list):
        raise StoryctlError(
            f'{path} has no "annotations" list.', hint="Use a VIST story-in-sequence file."
        )
    grouped: dict[str, dict[int, _Annotation]] = {}
    for number, entry in enumerate(annotations, start=1):
        record = entry[0] if isinstance(entry, list) and len(entry) == 1 else entry
        fields = Fields(record, f"{path}, annotation {number}")
        if fields.get("story_id") is None and fields.get("photo_order_in_story") is not None:
            raise StoryctlError(
                f"{path} holds descriptions in isolation, not stories.",
                hint="Use the story-in-sequence file.",
            )
        story_id, order = fields.id("story_id"), fields.whole_number(_ORDER)
        annotation = _Annotation(
            fields.id("album_id"), fields.id("photo_flickr_id"), fields.text("text")
        )
        if grouped.setdefault(story_id, {}).setdefault(order, annotation) is not annotation:
            raise StoryctlError(
                f"{fields.place}: story {story_id} has a second sentence at position {order}.",
                hint="Remove one of the two.",
            )
    return [
        _story(story_id, grouped[story_id], path, split, photo)
        for story_id in sorted(grouped, key=natural_key)
    ]


def _story(
    story_id: str,
    by_order: dict[int, _Annotation],
    path: Path,
    split: str | None,
    photo: Callable[[str], Photo],
) -> Story:
    if gaps := [order for order in range(len(by_order)) if order not in by_order]:
        raise StoryctlError(
            f"{path}: story {story_id} has no sentence at position {gaps[0]}.",
            hint="Restore that annotation, or remove the whole story.",
        )
    parts = [by_order[order] for order in range(len(by_order))]
    return Story(
        id=story_id,
        album=parts[0].album,
        split=split,
        photos=tuple(photo(part.photo) for part in parts),
        sentences=tuple(part.text for part in parts),
    )
