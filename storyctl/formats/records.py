"""The one path from records to stories: their columns are found once, and each row is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from storyctl.errors import StoryctlError
from storyctl.files.photo_search import is_photo_name
from storyctl.formats.cells import photos_in_cell, unpacked
from storyctl.formats.columns import (
    ColumnError,
    Columns,
    Role,
    find_columns,
    names_a_text,
    names_both_sides,
    names_whole_stories,
    plain_name,
)
from storyctl.formats.fields import Fields, canonical_split, is_null
from storyctl.formats.joining import StoryRow, joined, without_copies
from storyctl.formats.layouts import Record
from storyctl.formats.layouts import table_records as table_records
from storyctl.formats.story_file import sequence_id
from storyctl.records import Photo, Story

_ROWS_SAMPLED = 50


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
    columns, remarks = _columns(rows, keys, role, named or {}), []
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
        if not (name := name or album or (str(number) if by_row else "")):
            raise row.fault(columns.album or columns.photos[0], "a name or a whole number")
        story = Story(
            id=name, album=album, split=split and canonical_split(split), photos=shown, sentences=()
        )
        parts += [StoryRow(row, replace(story, sentences=t)) for t in _tellings(row, columns, role)]
    stories = joined(parts, columns, remarks)
    if role == "predictions":
        stories = without_copies(stories, remarks)
    return Reading(stories, columns, remarks)


def _with_one_spelling(records: Sequence[Record]) -> list[Fields]:
    """Joined files may spell one key in two ways."""
    rows = [Fields(record, place) for place, record in records]
    if len(layouts := dict.fromkeys(row.keys for row in rows)) == 1:
        return rows
    spelt = {plain_name(key): key for keys in reversed(layouts) for key in keys}
    return [Fields({spelt[plain_name(k)]: r.get(k) for k in r.keys}, r.place) for r in rows]


def _columns(rows: list[Fields], keys: list[str], role: Role, named: Mapping[str, str]) -> Columns:
    sample = {key: [_first(row.get(key)) for row in rows[:_ROWS_SAMPLED]] for key in keys}
    prose = [key for key, values in sample.items() if 2 * sum(map(_is_prose, values)) > len(values)]
    if len(held := [key for key, values in sample.items() if isinstance(values[0], Photo)]) == 1:
        named = {"photos": held[0], **named}
    try:
        columns = find_columns(keys, role, named, prose)
    except ColumnError as error:
        hint = f'Name the one to score "{role.removesuffix("s")}".'
        if role == "dataset":
            choice = next((key for key in error.candidates if key in prose), "NAME")
            hint = f'Say which, as in --set data.columns.{error.part}="{choice}".'
        raise StoryctlError(f"{rows[0].place}: {error}.", hint=hint) from None
    spare = [key for key in keys if key not in (*columns.texts, columns.id, columns.album)]
    if not columns.photos:
        # A column of photos' names is known by them, whatever it is called.
        files = [key for key in spare if all(map(_is_photo_file, sample[key]))]
        columns = replace(columns, photos=tuple(files[:1] if len(files) == 1 else ()))
    if columns.id is None and not (columns.album or columns.photos) and len(keys) == 2:
        columns = replace(columns, id=next((k for k in spare if not names_a_text(k)), None))
    return columns


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _is_photo_file(value: Any) -> bool:
    return isinstance(value, str) and is_photo_name(value.strip(" ]'\""))


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and " " in value.strip() and not _is_photo_file(value)


def _photos(row: Fields, columns: Columns, *, is_needed: bool) -> tuple[Photo, ...]:
    photos: list[Photo] = []
    for key in columns.photos:
        found = photos_in_cell(row.get(key), row.place, is_list=key.lower().endswith("s"))
        if found is None and is_needed:
            raise row.fault(key, "a photo's name or path, or a list of them")
        photos += found or ()
    # Karpathy's files give the folder apart from the name.
    if len(photos) == 1 and "filepath" in row.keys and "filepath" not in columns.photos:
        if (folder := row.optional_id("filepath")) and not is_photo_name(folder):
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
        if is_null(value) and may_be_empty:
            value = ""
        if not _is_text(value) and not (isinstance(value, list) and all(map(_is_telling, value))):
            raise row.fault(key, "text, or a list of texts")
        texts += value if isinstance(value, list) else [value]
    if not texts and role == "references":
        raise row.fault(columns.texts[0], "at least one text")
    if not all(map(_is_text, texts)):
        return [_sentences(telling) for telling in texts]
    if len(columns.texts) > 1:
        # A table has as many columns as its longest row needs.
        filled = [index for index, text in enumerate(texts) if text.strip()] or [0]
        texts = texts[: filled[-1] + 1] if columns.are_sentences else [texts[i] for i in filled]
    return [tuple(texts)] if columns.are_sentences or not texts else [(text,) for text in texts]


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
