"""Reads stories from JSON records, id-to-text objects and the rows of tables."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.formats.columns import Columns, Role, find_columns, names_an_id
from storyctl.formats.csv_tables import Row, Table
from storyctl.formats.fields import Fields, canonical_split
from storyctl.formats.story_file import sequence_id
from storyctl.records import Photo, Story
from storyctl.reporting import note

Records = Iterable[tuple[str, Any]]
"""Each record with its place, such as `preds.csv, line 3`."""


def stories_from_records(records: Records, role: Role) -> list[Story]:
    """Turn records into stories.

    A list of texts is one story's sentences in predictions, but several stories in references.
    """
    stories = []
    for place, record in records:
        fields = Fields(record, place)
        try:
            columns = find_columns(tuple(record), role)
        except ValueError as error:
            raise StoryctlError(
                f"{place}: {error}.", hint=f'Name the one to score "{role.removesuffix("s")}".'
            ) from None
        stories += _stories(fields, columns, role)
    return stories


def keyed_records(mapping: Mapping[Any, Any], name: str) -> Iterator[tuple[str, Any]]:
    """The records of `{id: text}`, `{id: [texts]}` and `{id: [{"caption": text}]}`."""
    for key, value in mapping.items():
        parts = value if isinstance(value, list | tuple) and value else [value]
        if all(isinstance(part, dict) for part in parts):
            for part in parts:
                rest = {k: v for k, v in part.items() if not names_an_id(k)}
                yield f"{name}, id {key}", {"id": key, **rest}
        else:
            text = list(value) if isinstance(value, tuple) else value
            yield f"{name}, id {key}", {"id": key, "text": text}


def table_records(table: Table, path: Path, role: Role) -> Iterator[tuple[str, Any]]:
    header = _header(table, path, role)
    for row in table.rows:
        place = f"{path}, line {row.line}"
        cells = _fitted(row, header, table.delimiter, place, role)
        record = dict(zip(header, cells, strict=True))
        yield place, {k: _cell_id(v, place) if names_an_id(k) else v for k, v in record.items()}


def _stories(fields: Fields, columns: Columns, role: Role) -> list[Story]:
    has_photos = columns.photos and isinstance(fields.get(columns.photos), list)
    photos = fields.ids(columns.photos) if columns.photos and has_photos else []
    album = fields.optional_id(columns.album) if columns.album else None
    split = fields.optional_id(columns.split) if columns.split else None
    name = fields.id(columns.id) if columns.id else sequence_id(photos) or album
    if not name:
        raise fields.fault(columns.album or "id", "a name or a whole number")
    texts = [text for key in columns.texts for text in _texts(fields, key, role)]
    if len(columns.texts) > 1:
        # A table has as many columns as its longest row needs.
        while len(texts) > 1 and not texts[-1].strip():
            texts.pop()
    if not texts and role == "references":
        raise fields.fault(columns.texts[0], "at least one text")
    return [
        Story(
            id=name,
            album=album,
            split=canonical_split(split) if split else None,
            photos=tuple(map(Photo, photos)),
            sentences=sentences,
        )
        for sentences in ([tuple(texts)] if columns.are_sentences else [(t,) for t in texts])
    ]


def _texts(fields: Fields, key: str, role: Role) -> list[str]:
    value = fields.get(key)
    # Data frames write an empty text as null or NaN.
    if role == "predictions" and (value is None or (type(value) is float and math.isnan(value))):
        return [""]
    return fields.texts(key) if isinstance(value, list) else [fields.text(key)]


def _header(table: Table, path: Path, role: Role) -> list[str]:
    if table.header is None:
        widths = {len(_trimmed(row.cells)) for row in table.rows}
        if len(table.rows) > 1 and len(widths) == 1 and (width := widths.pop()) > 2:
            raise StoryctlError(
                f"{path} has {width} columns and no header that names them.",
                hint='Add a first row that names one column "id" and one "text".',
            )
        return ["id", "text"]
    header = [name.strip() for name in _trimmed(table.header)]
    if len(set(filter(None, header))) < len(list(filter(None, header))):
        raise StoryctlError(f"{path} has two columns with one name.", hint="Rename one of them.")
    other_role: Role = "references" if role == "predictions" else "predictions"
    if len(header) == 2 and not any(map(names_an_id, header)):
        note(f"{path}: the ids are in column {header[0]!r}.")
        return ["id", header[1]]
    if len(header) == 2 and not _has_text(header, role) and not _has_text(header, other_role):
        return [name if names_an_id(name) else "text" for name in header]
    if len(header) > 2 and _has_text(header, role):
        columns = find_columns(tuple(header), role)
        ids, texts = columns.id or columns.album, ", ".join(map(repr, columns.texts))
        note(f"{path}: the ids are in column {ids!r} and the {role} in {texts}.")
    return header


def _has_text(header: list[str], role: Role) -> bool:
    try:
        return bool(find_columns(tuple(header), role))
    except ValueError:
        return False


def _fitted(row: Row, header: list[str], delimiter: str, place: str, role: Role) -> list[str]:
    cells, width = _trimmed(row.cells), len(header)
    if len(row.cells) == 1 and len(cells[0].split()) > 1:
        raise StoryctlError(
            f"{place}: expected an id and a text, separated by {delimiter!r}.",
            hint="If this continues the line above, join the two or put that text in quotes.",
        )
    if len(cells) <= width:
        return row.cells[:width] + [""] * (width - len(row.cells))
    # An unquoted text may hold the delimiter, which is harmless only in the last column.
    if _has_text(header, role) and find_columns(tuple(header), role).texts == (header[-1],):
        return [*cells[: width - 1], delimiter.join(cells[width - 1 :])]
    raise StoryctlError(
        f"{place}: {len(cells)} cells under {width} columns.",
        hint=f"Put texts that hold {delimiter!r} in quotes.",
    )


def _trimmed(cells: list[str]) -> list[str]:
    filled = [index for index, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1]


def _cell_id(cell: str, place: str) -> str:
    cell = cell.strip().lstrip("\ufeff")
    if re.fullmatch(r"[0-9][.,][0-9]+[Ee]\+[0-9]+", cell):
        raise StoryctlError(
            f"{place}: a spreadsheet has rounded the id to {cell}.",
            hint="Import the original file with the id column as text, and save it again.",
        )
    # Data frames add `.0`, and people guard long ids from spreadsheets with `'` or `="..."`.
    guarded = re.fullmatch(r"""([0-9]+)[.,]0+|'([0-9]+)|="(.*)\"""", cell)
    return guarded[guarded.lastindex or 0] if guarded else cell
