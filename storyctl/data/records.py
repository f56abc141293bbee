"""The one path from records to stories: their columns are found once, and each row is read."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from storyctl.data.cells import is_blank, photos_in_cell, unpacked
from storyctl.data.columns import (
    Columns,
    Role,
    names_a_text,
    names_both_sides,
    names_whole_stories,
    plain_name,
)
from storyctl.data.fields import Fields, canonical_split
from storyctl.data.joining import StoryRow, joined, without_copies
from storyctl.data.jsonl import with_descriptions
from storyctl.data.layouts import Record, table_records as table_records
from storyctl.data.photo_search import is_photo_name
from storyctl.data.sampled_columns import columns_in
from storyctl.data.story_file import sequence_id
from storyctl.records import Photo, Story
from storyctl.reporting import warn

# Karpathy's `restval` is trained on.
_SPLITS = {"restval": "train"}


class Reading(NamedTuple):
    """The stories in some records, their columns, and what else was inferred, as clauses."""

    stories: list[Story]
    columns: Columns
    remarks: list[str]


def stories_from_records(records: Iterable[Record], role: Role) -> list[Story]:
    return read_records(rows, role).stories if (rows := list(records)) else []


def read_records(
    records: Sequence[Record], role: Role, named: Mapping[str, str] | None = None
) -> Reading:
    """Turn one or more records into stories. `named` holds the columns that the user chose."""
    rows = _with_one_spelling(records)
    keys = list(dict.fromkeys(key for row in rows for key in row.keys))
    columns, remarks = columns_in(rows, keys, role, named or {}), []
    by_row = columns.id is None and not (columns.album or columns.photos)
    if by_row and role != "dataset" and not names_both_sides(keys):
        raise rows[0].fault("id", "a name or a whole number")
    photos = [_photos(row, columns, is_needed=role in ("dataset", "photos")) for row in rows]
    if not columns.are_sentences and _lists_follow_photos(rows, photos, columns):
        columns = replace(columns, are_sentences=True)
        remarks.append("a list has one sentence for each photo")
    parts = []
    for number, (row, shown) in enumerate(zip(rows, photos, strict=True), start=1):
        album = row.optional_id(columns.album) if columns.album else None
        split = row.optional_id(columns.split) if columns.split else None
        name = row.id(columns.id) if columns.id is not None else sequence_id([p.id for p in shown])
        # A dataset's row without photos is left out later, and counted.
        if not (name := name or album or (str(number) if by_row or role == "dataset" else "")):
            raise row.fault(columns.album or columns.photos[0], "a name or a whole number")
        split = split and _SPLITS.get(split, canonical_split(split))
        if role == "dataset" and "descriptions" not in columns.texts:
            shown = with_descriptions(shown, row)
        story = Story(id=name, album=album, split=split, photos=shown, sentences=())
        parts += [StoryRow(row, replace(story, sentences=t)) for t in _tellings(row, columns, role)]
    stories = joined(parts, columns, remarks)
    if role == "predictions":
        stories = without_copies(stories, remarks)
    elif len(stories) == len(rows):
        _mention_shared_ids(rows, stories, columns, remarks)
    return Reading(stories, columns, remarks)


def _mention_shared_ids(
    rows: list[Fields], stories: list[Story], columns: Columns, remarks: list[str]
) -> None:
    [(name, most)] = Counter(story.id for story in stories).most_common(1)
    if most == 1:
        return
    remarks.append(f"rows that share an id are separate texts, up to {most} of them")
    if plain_name(columns.id or "") == "storyid" and not columns.writer:
        place = next(row.place for row, s in zip(rows, stories, strict=True) if s.id == name)
        warn(
            f"{place}: story {name} has {most} rows, and each counts as a whole story. "
            'If they are its sentences, number them in a column "position".'
        )


def _with_one_spelling(records: Sequence[Record]) -> list[Fields]:
    """Joined files may spell one key in two ways."""
    rows = [Fields(record, place) for place, record in records]
    if len(layouts := dict.fromkeys(row.keys for row in rows)) == 1:
        return rows
    spelt = {plain_name(key): key for keys in reversed(layouts) for key in keys}
    return [Fields({spelt[plain_name(k)]: r.get(k) for k in r.keys}, r.place) for r in rows]


def _photos(row: Fields, columns: Columns, *, is_needed: bool) -> tuple[Photo, ...]:
    photos: list[Photo] = []
    for key in columns.photos:
        found = photos_in_cell(row.get(key), row.place, is_list=key.lower().endswith("s"))
        if found is None and is_needed:
            raise row.fault(key, "a photo's name or path, or a list of them")
        photos += found or ()
    # Karpathy's files give the folder apart from the name.
    has_folder = len(photos) == 1 and "filepath" in row.keys and "filepath" not in columns.photos
    if has_folder and (folder := row.optional_id("filepath")) and not is_photo_name(folder):
        return (replace(photos[0], id=f"{folder}/{photos[0].id}"),)
    return tuple(photos)


def _lists_follow_photos(
    rows: list[Fields], photos: list[tuple[Photo, ...]], columns: Columns
) -> bool:
    """Whether most rows have a list of texts that is as long as their list of photos."""
    if len(columns.texts) != 1 or names_whole_stories(columns.texts[0]):
        return False
    lists = (
        (unpacked(row.get(columns.texts[0]), row.place), len(shown))
        for row, shown in zip(rows, photos, strict=True)
        if len(shown) > 1
    )
    return 2 * sum(isinstance(texts, list) and len(texts) == n for texts, n in lists) > len(rows)


def _tellings(row: Fields, columns: Columns, role: Role) -> list[tuple[str, ...]]:
    """The sentences of each story in a row."""
    may_be_empty = role != "references" or len(columns.texts) > 1
    texts: list[Any] = []
    for key in columns.texts:
        value = unpacked(row.get(key), row.place)
        if is_blank(value) and may_be_empty:
            value = ""
        if not _is_text(value) and not (isinstance(value, list) and all(map(_is_telling, value))):
            raise row.fault(key, "text, or a list of texts")
        texts += value if isinstance(value, list) else [value]
    if not texts and role == "references":
        raise row.fault(columns.texts[0], "at least one text")
    if not all(map(_is_text, texts)):
        return [_sentences(telling) for telling in texts]
    if role == "dataset" and columns.are_sentences and len(columns.photos) == len(texts) > 1:
        texts = _beside_photos(texts, [not is_blank(row.get(key)) for key in columns.photos])
    elif len(columns.texts) > 1:
        # A table has as many columns as its longest row needs.
        filled = [index for index, text in enumerate(texts) if text.strip()] or [0]
        texts = texts[: filled[-1] + 1] if columns.are_sentences else [texts[i] for i in filled]
    return [tuple(texts)] if columns.are_sentences or not texts else [(text,) for text in texts]


def _beside_photos(texts: list[str], has_photo: list[bool]) -> list[str]:
    """The texts in the places that have a photo. A text without one leaves a blank, as a misfit."""
    pairs = zip(texts, has_photo, strict=True)
    return [text if is_shown else "" for text, is_shown in pairs if is_shown or text]


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_telling(value: Any) -> bool:
    """A text, a list of sentences, or a record with one text, as Karpathy's captions are."""
    if isinstance(value, dict):
        return len(_sentences(value)) == 1
    return all(map(_is_text, value)) if isinstance(value, list) else _is_text(value)


def _sentences(telling: str | list[str] | dict[str, Any]) -> tuple[str, ...]:
    if isinstance(telling, dict):
        return tuple(v for k, v in telling.items() if _is_text(v) and names_a_text(str(k)))
    return (telling,) if isinstance(telling, str) else tuple(telling)
