"""Recognises the format of a parsed file, reads its stories, and says what was understood."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from storyctl.data.columns import Role, names_an_id, plain_name
from storyctl.data.csv_tables import Table
from storyctl.data.documents import (
    JsonLines,
    ParquetRows,
    TextLines,
    read_document as read_document,
)
from storyctl.data.jsonl import is_story_line, parse_story_lines
from storyctl.data.layouts import (
    Record,
    keyed_records,
    listed_records,
    table_records,
    wrapped_list,
)
from storyctl.data.records import read_records
from storyctl.data.splits import with_listed_splits
from storyctl.data.stanford import with_splits
from storyctl.data.story_file import (
    COCO_FORMAT,
    KEYED_FORMAT,
    LINES_FORMAT,
    StoryFile,
    sequence_id,
)
from storyctl.data.vist import parse_vist
from storyctl.errors import StoryctlError, counted
from storyctl.records import Photo, Story
from storyctl.reporting import note

_TABLE_FORMATS = {"\t": "TSV", "": "Excel"}
_CHALLENGE_FORMAT = "a challenge submission"


class Layout(NamedTuple):
    """A file's format, and its content as records."""

    format: str
    records: list[Record]
    has_names: bool = True
    """False where the records' keys are ours, since the file names no columns."""


def parse_stories(
    document: Any, path: Path, role: Role, named: Mapping[str, str] | None = None
) -> StoryFile:
    """The stories in what `read_document` returned. `named` are the user's choice of columns."""
    if isinstance(document, TextLines):
        stories = [Story(id=str(n), sentences=(line,)) for n, line in enumerate(document.lines, 1)]
        return StoryFile(name=str(path), format=LINES_FORMAT, stories=stories, id_kind="line")
    if role != "dataset" and _is_vist(document):
        stories = parse_vist(document, path, split=None)
        return StoryFile(name=str(path), format="VIST", stories=stories, protocol="vist-album")
    layout = layout_of(document, path, role)
    if not layout.records:
        return StoryFile(name=str(path), format=layout.format, stories=[])
    first = layout.records[0][1]
    is_human = role in ("references", "dataset") and not named
    if is_human and isinstance(document, JsonLines) and _is_own_line(first):
        stories = parse_story_lines(document.lines, path, may_be_untold=role == "dataset")
        return StoryFile(name=str(path), format=layout.format, stories=stories)
    stories, columns, remarks = read_records(layout.records, role, named)
    by_album = all(story.id == story.album for story in stories)
    file = StoryFile(
        name=str(path),
        format=layout.format,
        stories=stories,
        albums_may_repeat=by_album or isinstance(document, Table),
    )
    by_photos = all(s.album and s.id == sequence_id(s.photo_ids) for s in stories)
    if by_album or by_photos or (isinstance(document, Table) and not layout.has_names):
        file = replace(file, id_kind="album")
    elif plain_name(columns.id or "") == "storyid":
        file = replace(file, id_kind="story")
    elif columns.id is None and not (columns.album or columns.photos):
        file = replace(file, id_kind="line")
    unnamed = ["no header, so each is an id and a text"] * isinstance(document, Table)
    if clauses := ([columns.described(role)] if layout.has_names else unnamed) + remarks:
        note(f"{path}: {counted(len(layout.records), 'row')}; {'; '.join(clauses)}.")
    if isinstance(document, Table):
        return file if role == "predictions" else with_listed_splits(file, path)
    return _as_published(file, set(first), path, role)


def layout_of(document: Any, path: Path, role: Role) -> Layout:
    if isinstance(document, Table):
        kind = _TABLE_FORMATS.get(document.delimiter, "CSV")
        return Layout(kind, list(table_records(document, path, role)), bool(document.header))
    if isinstance(document, JsonLines):
        return Layout("JSON Lines", [(f"{path}, line {n}", line) for n, line in document.lines])
    if isinstance(document, ParquetRows):
        return Layout("Parquet", listed_records(document.rows, str(path)))
    if isinstance(document, list):
        return Layout("JSON", listed_records(document, str(path)))
    if not isinstance(document, dict):
        raise StoryctlError(
            f"{path} holds a single value, not stories.", hint='Write {"id": "text", ...}.'
        )
    if wrapped := wrapped_list(document):
        kind = _CHALLENGE_FORMAT if wrapped[0] == "output_stories" else "JSON"
        return Layout(kind, listed_records(wrapped[1], str(path)))
    if any(map(names_an_id, document)):
        return Layout("JSON Lines", [(f"{path}, line 1", document)])
    return Layout(KEYED_FORMAT, list(keyed_records(document, str(path))), has_names=False)


def _is_vist(document: Any) -> bool:
    annotations = document.get("annotations") if isinstance(document, dict) else None
    if not isinstance(annotations, list) or not annotations:
        return False
    [(_, first)] = listed_records(annotations[:1], "")
    return isinstance(first, dict) and {"story_id", "photo_flickr_id"} <= set(first)


def _is_own_line(record: Any) -> bool:
    own = {"id", "album", "photos"}
    return is_story_line(record) and not any(map(names_an_id, record.keys() - own))


def _as_published(file: StoryFile, keys: set[str], path: Path, role: Role) -> StoryFile:
    """The file with what its format implies, where that is one of the field's own."""
    if file.format == _CHALLENGE_FORMAT:
        return replace(file, protocol="vist-challenge")
    if {"image_id", "paragraph"} <= keys and role != "dataset":
        stories = with_splits(file.stories, path) if role == "references" else file.stories
        return replace(file, format="Stanford paragraphs", stories=stories, protocol="paragraph")
    if {"image_id", "caption"} <= keys and role != "dataset":
        stories = [replace(s, photos=s.photos or (Photo(s.id),)) for s in file.stories]
        return replace(file, format=COCO_FORMAT, stories=stories, protocol="coco")
    return file
