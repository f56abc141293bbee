"""A file of stories with people's ratings of them: JSON Lines, a JSON list, or a table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.formats.columns import find_columns, names_an_id, plain_name
from storyctl.formats.csv_tables import Table, cell_number
from storyctl.formats.detect import JsonLines, read_document
from storyctl.formats.fields import Fields
from storyctl.formats.records import stories_from_records, table_records
from storyctl.records import Story
from storyctl.reporting import note

FORMAT = "storyctl-ratings-1"
_NOT_RATINGS = ("", "format", "system", "rater", "raterid", "workerid", "worker", "split")


@dataclass(frozen=True)
class Rated:
    """One system's story, with people's ratings of it.

    `ratings` holds every rater's value for each aspect.
    """

    system: str
    story: Story
    ratings: dict[str, list[float]]


def read_ratings(path: Path) -> list[Rated]:
    """Read the rated stories in a file.

    Records with one system and one id are further raters of one story.
    """
    found: dict[tuple[str, str], Rated] = {}
    for place, record in _records(path):
        fields = Fields(record, place)
        if fields.get("format") not in (None, FORMAT):
            raise fields.fault("format", f"{FORMAT}; a later one needs a later storyctl")
        [story], system = (
            stories_from_records([(place, record)], "predictions"),
            fields.id("system"),
        )
        rated = found.setdefault((system, story.id), Rated(system, story, defaultdict(list)))
        if rated.story.text.split() != story.text.split():
            raise StoryctlError(
                f"{place}: {system} has another text for {story.id} earlier in the file.",
                hint="Give each of a system's stories its own id.",
            )
        for aspect, value in _ratings(fields, record):
            rated.ratings[aspect].append(value)
    if not (usable := [replace(r, ratings=dict(r.ratings)) for r in found.values() if r.ratings]):
        raise StoryctlError(
            f"{path} holds no ratings.",
            hint='Give each story a "system", an "id", its "story" and a "rating".',
        )
    if len(usable) < len(found):
        note(f"{path}: passed over {counted(len(found) - len(usable), 'unrated story')}.")
    return usable


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    document = read_document(path)
    if isinstance(document, Table):
        return iter(_without_remarks(list(table_records(document, path, "predictions")), path))
    if isinstance(document, JsonLines):
        return ((f"{path}, line {number}", record) for number, record in document.lines)
    records = document if isinstance(document, list) else [document]
    return ((f"{path}, record {number}", record) for number, record in enumerate(records, start=1))


def _without_remarks(rows: list[tuple[str, Any]], path: Path) -> list[tuple[str, Any]]:
    """Drop the columns that hold no number, since they are not ratings."""
    aspects = dict.fromkeys(name for _, row in rows for name in _aspects(row))
    remarks = [
        name for name in aspects if all(cell_number(row.get(name, "")) is None for _, row in rows)
    ]
    if remarks:
        note(f"{path}: passed over {name_some(remarks)}, for holding no number.")
    return [(place, {k: v for k, v in row.items() if k not in remarks}) for place, row in rows]


def _aspects(record: dict[str, Any]) -> list[str]:
    columns = find_columns(tuple(record), "predictions")
    taken = (*columns.texts, columns.photos)
    rest = (name for name in record if name not in taken and not names_an_id(name))
    return [name for name in rest if plain_name(name) not in _NOT_RATINGS]


def _ratings(fields: Fields, record: dict[str, Any]) -> Iterator[tuple[str, float]]:
    if (listed := fields.get("ratings")) is None:
        listed = {name: record[name] for name in _aspects(record)}
    for rater in listed if isinstance(listed, list) else [listed]:
        for aspect, given in (rater if isinstance(rater, dict) else {"rating": rater}).items():
            if given is None or (isinstance(given, str) and not given.strip()):
                continue
            value = cell_number(given) if isinstance(given, str) else given
            if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
                raise Fields({aspect: given}, fields.place).fault(aspect, "a number, as a rating")
            yield aspect.strip().lower(), float(value)
