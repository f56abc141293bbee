"""Settles a table's columns from their names and from what their first rows hold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from storyctl.data.cells import is_blank
from storyctl.data.columns import (
    ColumnError,
    Columns,
    Role,
    find_columns,
    names_a_text,
    plain_name,
)
from storyctl.data.fields import Fields, as_id
from storyctl.data.photo_search import is_photo_name
from storyctl.errors import StoryctlError
from storyctl.records import Photo

_ROWS_SAMPLED = 50
_LONGEST_WORD = 1000
_SENTENCE_NUMBERS = ("sentence", "sent", "sentenceid", "sentid", "step", "frame")
# What else may be numbered anew for each story.
_WHOLE_TEXTS = re.compile(
    "ref|sample|seed|run|beam|rank|cand|version|epoch|caption|story|writer|worker|annot|author|rat"
)


class AmbiguousColumnsError(StoryctlError):
    """The error for a table in which several columns could hold the same part of a story."""


def columns_in(
    rows: Sequence[Fields], keys: Sequence[str], role: Role, named: Mapping[str, str]
) -> Columns:
    """The columns of these rows. `named` holds those that the user chose."""
    sample = {key: [_first(row.get(key)) for row in rows[:_ROWS_SAMPLED]] for key in keys}
    # Some tables hold each photo itself, in base64.
    keys = (
        [key for key in keys if not all(map(_is_encoded, sample[key]))] if len(keys) > 2 else keys
    )
    prose = [key for key in keys if 2 * sum(map(is_prose, sample[key])) > len(sample[key])]
    try:
        columns = find_columns(keys, role, {**_shown(rows, sample, prose), **named}, prose)
    except ColumnError as error:
        hint = f'Name the one to score "{role.removesuffix("s")}".'
        if role == "dataset":
            choice = next(iter(error.rivals), "NAME")
            hint = f'Say which, as in --set data.columns.{error.part}="{choice}".'
        kind = AmbiguousColumnsError if error.rivals else StoryctlError
        raise kind(f"{rows[0].place}: {error}.", hint=hint) from None
    spare = [key for key in keys if key not in (*columns.texts, columns.id, columns.album)]
    if not columns.photos:
        # A column of photos' names is known by them, whatever it is called.
        files = [key for key in spare if all(map(_is_photo_file, sample[key]))]
        if role == "dataset" and not files and columns.id is not None:
            files = [columns.id] * all(map(_is_photo_file, sample[columns.id]))
        columns = replace(columns, photos=tuple(files if len(files) == 1 else ()))
    if columns.id is None and not (columns.album or columns.photos) and len(keys) == 2:
        columns = replace(columns, id=next((k for k in spare if not names_a_text(k)), None))
    return columns


def _shown(
    rows: Sequence[Fields], sample: dict[str, list[Any]], prose: list[str]
) -> dict[str, str]:
    """The parts that the values show, where a column's name says nothing or misleads."""
    parts, spelt = {}, {plain_name(key): key for key in sample}
    if len(held := [key for key, values in sample.items() if isinstance(values[0], Photo)]) == 1:
        parts["photos"] = held[0]
    if not any(map(names_a_text, prose)):
        return parts
    story = spelt.get("storyid")
    if story is None and (key := spelt.get("story")) and all(map(_is_label, sample[key])):
        story = parts["id"] = key
    # Beside any other id than a story's, most counters would number whole texts.
    others = [name for name in spelt if story and not _WHOLE_TEXTS.search(name)]
    if (owner := story or spelt.get("id") or spelt.get("albumid")) is not None:
        counters = (spelt[name] for name in (*_SENTENCE_NUMBERS, *others) if name in spelt)
        if found := next((key for key in counters if _counts_rows(rows, key, owner)), None):
            parts["position"] = found
    return parts


def _counts_rows(rows: Sequence[Fields], key: str, owner: str) -> bool:
    """Whether this column numbers the rows of each `owner` anew, from 0 or 1."""
    if not (as_id(rows[0].get(key)) or "").isdecimal():
        return False
    numbers: dict[str | None, list[str | None]] = {}
    for row in rows:
        numbers.setdefault(as_id(row.get(owner)), []).append(as_id(row.get(key)))
    return len(numbers) < len(rows) and any(
        all(set(own) == set(map(str, range(first, first + len(own)))) for own in numbers.values())
        for first in (0, 1)
    )


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _is_encoded(value: Any) -> bool:
    return (
        isinstance(value, str)
        and len(value) > _LONGEST_WORD
        and value.isascii()
        and " " not in value
    )


def _is_label(value: Any) -> bool:
    return not is_blank(value) and (name := as_id(value)) is not None and len(name.split()) == 1


def _is_photo_file(value: Any) -> bool:
    return isinstance(value, str) and is_photo_name(value.strip(" ]'\""))


def is_prose(value: Any) -> bool:
    """Whether a value reads as a text: it has several words, or is long and in another script."""
    if not isinstance(value, str) or _is_photo_file(value):
        return False
    return " " in value.strip() or sum(not letter.isascii() for letter in value) > 5
