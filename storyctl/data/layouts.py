"""Flattens any layout of a table or of JSON into records, each with its place in the file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from storyctl.data.cells import cell_id
from storyctl.data.columns import Role, names_a_text, names_an_id, plain_name
from storyctl.data.csv_tables import Row, Table
from storyctl.data.photo_search import is_photo_name
from storyctl.data.story_file import sequence_id
from storyctl.errors import StoryctlError

Record = tuple[str, Any]
"""A record after its place, such as `preds.csv, line 3`."""

_LISTS = ("output_stories", "annotations", "stories", "predictions", "results", "data", "images")
_NUMBERED_CAPTION = re.compile(r"(.+\.\w+)#[0-9]+")
_JOINED_PHOTOS = re.compile(r"[0-9]+(?:[_,-][0-9]+)+")


def listed_records(values: list[Any], name: str) -> list[Record]:
    # VIST wraps each of its annotations in a list.
    bare = (v[0] if isinstance(v, list) and len(v) == 1 else v for v in values)
    return [(f"{name}, record {number}", value) for number, value in enumerate(bare, start=1)]


def wrapped_list(document: Mapping[str, Any]) -> tuple[str, list[Any]] | None:
    """The records that an object holds under one key, or as a data frame's columns."""
    if isinstance(names := document.get("columns"), list) and "data" in document:
        rows = document["data"] if isinstance(document["data"], list) else []
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return "data", [dict(zip(map(str, names), row, strict=True)) for row in rows]
    for key in _LISTS:
        records = document.get(key)
        if isinstance(records, list) and all(isinstance(part, list | dict) for part in records):
            return key, records
    columns = list(document.values())
    if any(map(names_an_id, document)) and len({type(column) for column in columns}) == 1:
        if isinstance(columns[0], dict):
            return "", [{k: v.get(row) for k, v in document.items()} for row in columns[0]]
        has_ids = any(plain_name(key).endswith("id") for key in document)
        if has_ids and isinstance(columns[0], list) and len(set(map(len, columns))) == 1:
            return "", [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def keyed_records(mapping: Mapping[Any, Any], name: str) -> Iterator[Record]:
    """The records of `{id: text}`, `{id: [texts]}`, `{id: record}` and `{album: {id: text}}`."""
    nested = {key: value for key, value in mapping.items() if _holds_keyed_texts(value)}
    # The ids of an album's stories are their own, and the numbers of a story's sentences are not.
    uses = Counter(inner for value in nested.values() for inner in value)
    are_positions = max(uses.values(), default=0) > 1 and all(str(k).isdigit() for k in uses)
    for key, value in mapping.items():
        place = f"{name}, id {key}"
        parts = value if isinstance(value, list | tuple) and value else [value]
        if key in nested:
            for inner, text in value.items():
                ids = {"id": key, "position": inner} if are_positions else _in_album(key, inner)
                yield f"{place}, {inner}", {**ids, "text": text}
        elif all(isinstance(part, dict) for part in parts):
            for part in parts:
                rest = {k: v for k, v in part.items() if not _is_rival_id(k)}
                yield place, {**_keyed_by(key), **rest}
        else:
            yield place, {**_keyed_by(key), "text": value}


def table_records(table: Table, path: Path, role: Role) -> Iterator[Record]:
    """Each row under the header's names. Without a header, a row is an id and a text."""
    header = _header(table, path)
    ids = set(filter(names_an_id, header))
    for row in table.rows:
        place = f"{path}, line {row.line}"
        cells = zip(header, _fitted(row, header, table.delimiter, place), strict=True)
        record = {name: cell_id(cell, place) if name in ids else cell for name, cell in cells}
        yield place, record if table.header else record | _keyed_by(record["id"])


def _keyed_by(key: Any) -> dict[str, Any]:
    """A key may be a photo's name, and Flickr's token files number its captions: `1.jpg#0`."""
    if not isinstance(key, str):
        return {"id": key}
    if numbered := _NUMBERED_CAPTION.fullmatch(key):
        return {"id": numbered[1], "photo": numbered[1]}
    return {"id": key, "photo": key} if is_photo_name(key) else {"id": key}


def _in_album(album: Any, key: Any) -> dict[str, Any]:
    photos = re.split("[_,-]", key) if _JOINED_PHOTOS.fullmatch(str(key)) else []
    return {"album": album, "id": sequence_id(photos) or key, "photos": photos}


def _holds_keyed_texts(value: Any) -> bool:
    is_filled = isinstance(value, dict) and bool(value)
    return is_filled and all(re.search("[0-9]", str(k)) and not names_a_text(str(k)) for k in value)


def _is_rival_id(key: Any) -> bool:
    name = plain_name(str(key))
    return name in ("id", "storyid", "imageid", "imgid", "cocoid")


def _header(table: Table, path: Path) -> list[str]:
    if table.header is None:
        widths = {len(_trimmed(row.cells)) for row in table.rows}
        if len(table.rows) > 1 and len(widths) == 1 and (width := widths.pop()) > 2:
            raise StoryctlError(
                f"{path} has {width} columns and no header that names them.",
                hint='Add a first row that names one column "id" or "photo", and one "text".',
            )
        return ["id", "text"]
    header = [name.strip() for name in _trimmed(table.header)]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise StoryctlError(
            f"{path} has two columns with one name: {repeated[0]!r}.", hint="Rename one of them."
        )
    return header


def _fitted(row: Row, header: list[str], delimiter: str, place: str) -> list[str]:
    cells, width = _trimmed(row.cells), len(header)
    if len(row.cells) == 1 and len(cells[0].split()) > 1:
        raise StoryctlError(
            f"{place}: expected an id and a text, separated by {delimiter!r}.",
            hint="If this continues the line above, join the two or put that text in quotes.",
        )
    if len(cells) <= width:
        return row.cells[:width] + [""] * (width - len(row.cells))
    # An unquoted text may hold the delimiter, which is harmless only if it is the last and only.
    texts = list(filter(names_a_text, header))
    if texts == header[-1:] or (width == 2 and not texts):
        return [*cells[: width - 1], delimiter.join(cells[width - 1 :])]
    raise StoryctlError(
        f"{place}: {len(cells)} cells under {width} columns.",
        hint=f"Put texts that hold {delimiter!r} in quotes.",
    )


def _trimmed(cells: list[str]) -> list[str]:
    filled = [index for index, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1]
