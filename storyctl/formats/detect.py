"""Recognises predictions and references by their content, whatever the file is called."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import parse_json, parse_json_lines, read_text
from storyctl.formats.columns import Role, is_header, names_an_id
from storyctl.formats.csv_tables import Table, parse_table
from storyctl.formats.jsonl import parse_story_lines
from storyctl.formats.records import keyed_records, stories_from_records, table_records
from storyctl.formats.stanford import with_splits
from storyctl.formats.story_file import COCO_FORMAT, StoryFile
from storyctl.formats.vist import parse_vist
from storyctl.records import Photo

_LISTS = ("output_stories", "annotations", "stories", "predictions", "results", "data")


@dataclass(frozen=True)
class JsonLines:
    """A parsed JSON Lines file: each line's number and value."""

    lines: list[tuple[int, Any]]


def read_document(path: Path) -> Any:
    """Parse a file into a `Table`, `JsonLines`, or the value of a JSON file."""
    text = read_text(path)
    if not re.match(r"\s*[\[{]", text) or path.suffix.lower() in (".csv", ".tsv"):
        if path.suffix.lower() not in (".json", ".jsonl") or "\t" in text[:200]:
            return parse_table(text, path, is_header=is_header)
    # In one JSON value, a brace that ends a line is never followed by an opening one.
    elif re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n][\s\ufeff]*\{", text):
        return JsonLines(list(parse_json_lines(text, path)))

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) == len(pairs):
            return found
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise StoryctlError(
            f"{path} has {counted(len(repeated), 'duplicate key')}: {name_some(repeated)}.",
            hint="Keep one entry for each.",
        )

    if path.suffix.lower() == ".jsonl" and not re.match(r"\s*(\[|\{\s*[\r\n])", text):
        lines = list(parse_json_lines(text, path))
        if len(lines) != 1:
            return JsonLines(lines)
    return parse_json(text, path, object_pairs_hook=unique)


def parse_stories(document: Any, path: Path, role: Role) -> StoryFile:
    """The stories in what `read_document` returned."""
    if isinstance(document, Table):
        stories = stories_from_records(table_records(document, path, role), role)
        kind = "TSV" if document.delimiter == "\t" else "CSV"
        return StoryFile(
            name=str(path),
            format=kind,
            stories=stories,
            albums_may_repeat=True,
            id_kind=None if document.header else "album",
        )
    if isinstance(document, JsonLines):
        return _from_lines(document.lines, path, role)
    if isinstance(document, list):
        return _from_list(document, path, role)
    if not isinstance(document, dict):
        raise StoryctlError(
            f"{path} holds a single value, not {role}.", hint='Write {"id": "text", ...}.'
        )
    for key in _LISTS:
        records = document.get(key)
        if isinstance(records, list) and not any(isinstance(part, str) for part in records):
            if key == "annotations" and records and _is_vist(records[0]):
                stories = parse_vist(document, path, split=None)
                return StoryFile(
                    name=str(path), format="VIST", stories=stories, protocol="vist-album"
                )
            file = _from_list(records, path, role)
            if key == "output_stories":
                return replace(file, format="a challenge submission", protocol="vist-challenge")
            return file
    if any(map(names_an_id, document)):
        return _from_lines([(1, document)], path, role)
    stories = stories_from_records(keyed_records(document, str(path)), role)
    return StoryFile(name=str(path), format="id-to-text JSON", stories=stories)


def _is_vist(annotation: Any) -> bool:
    return isinstance(annotation, list) or (
        isinstance(annotation, dict) and "photo_flickr_id" in annotation
    )


def _from_lines(lines: list[tuple[int, Any]], path: Path, role: Role) -> StoryFile:
    first = lines[0][1] if lines else None
    if role == "references" and isinstance(first, dict) and {"id", "sentences"} <= set(first):
        stories = parse_story_lines(lines, path)
        return StoryFile(name=str(path), format="JSON Lines", stories=stories)
    records = [(f"{path}, line {number}", record) for number, record in lines]
    return _from_records(records, path, role, "JSON Lines")


def _from_list(values: list[Any], path: Path, role: Role) -> StoryFile:
    records = [(f"{path}, record {number}", value) for number, value in enumerate(values, start=1)]
    return _from_records(records, path, role, "JSON records")


def _from_records(records: list[tuple[str, Any]], path: Path, role: Role, kind: str) -> StoryFile:
    stories = stories_from_records(records, role)
    by_album = all(story.id == story.album for story in stories)
    file = StoryFile(name=str(path), format=kind, stories=stories, albums_may_repeat=by_album)
    keys = set(records[0][1])
    if {"image_id", "paragraph"} <= keys:
        stories = with_splits(stories, path) if role == "references" else stories
        return replace(file, format="Stanford paragraphs", stories=stories, protocol="paragraph")
    if {"image_id", "caption"} <= keys:
        stories = [replace(story, photos=(Photo(story.id),)) for story in stories]
        return replace(file, format=COCO_FORMAT, stories=stories, protocol="coco")
    return file
