"""Parses a file by its content, whatever it is called: JSON, a table, or lines of text."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from storyctl.data.columns import is_header
from storyctl.data.csv_tables import ROWS_SEARCHED_FOR_HEADER, parse_table
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.memory import require_memory, within_memory
from storyctl.files.text import (
    parse_json,
    parse_json_lines,
    read_text,
    split_lines,
    start_of,
)

_JSON_LINES_SUFFIXES = (".jsonl", ".jsonlines", ".ndjson")
# A story may open with a bracket too, as in `[male] was here`.
_OPENS_JSON = re.compile(r"""\s*(\{|\[\s*([\[{"\]0-9-]|$))""")
# In one JSON value, a brace that ends a line is never followed by an opening one.
_OPENS_JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n][\s\ufeff]*\{")
_OPENS_WITH_AN_ID = re.compile(r"[^\t]*\t|\s*[^\s,;|]+[,;|](?! )|\s*[^\s,;|]*[0-9][^\s,;|]*[,;|]")
_LINES_SAMPLED = 50
_LEAST_RECORD_BYTES = 400


@dataclass(frozen=True)
class JsonLines:
    """A parsed JSON Lines file: each line's number and value."""

    lines: list[tuple[int, Any]]


@dataclass(frozen=True)
class TextLines:
    """A file of one text a line, without ids."""

    lines: list[str]


@dataclass(frozen=True)
class ParquetRows:
    """The rows of a Parquet file. A photo that it holds is a `Photo`."""

    rows: list[dict[str, Any]]


def read_document(
    path: Path, *, is_header: Callable[[list[str]], bool] = is_header, unpack_photos: bool = False
) -> Any:
    """Parse a file into a `Table`, one of the classes above, or the value of a JSON file."""
    with within_memory(path):
        start = start_of(path, 4)
        if start == b"PAR1":
            from storyctl.data.parquet import read_parquet

            return ParquetRows(read_parquet(path, unpack_photos=unpack_photos))
        if start == b"PK\x03\x04":
            from storyctl.data.workbooks import read_workbook

            return read_workbook(path, is_header=is_header)
        text, suffix = read_text(path), path.suffix.lower()
        is_named_table = suffix in (".csv", ".tsv")
        is_json = _OPENS_JSON.match(text) or (suffix.startswith(".json") and "\t" not in text[:200])
        if is_json and not is_named_table:
            require_memory(path, 2 * len(text) + _LEAST_RECORD_BYTES * text.count("{"))
            return _parse_json(text, path)
        require_memory(path, 7 * len(text) + _LEAST_RECORD_BYTES * text.count("\n"))
        if is_named_table or _is_table(text, is_header):
            return parse_table(text, path, is_header=is_header)
        return TextLines(split_lines(text))


def _is_table(text: str, is_header: Callable[[list[str]], bool]) -> bool:
    lines = [line for line in split_lines(text[: 2**16]) if line.strip()][:_LINES_SAMPLED]
    keyed = sum(bool(_OPENS_WITH_AN_ID.match(line)) for line in lines)
    # A header may stand below a title, and then most rows have as many cells as it has.
    rows = [re.split("[\t,;|]", line) for line in lines]
    at = next((n for n, row in enumerate(rows[:ROWS_SEARCHED_FOR_HEADER]) if is_header(row)), None)
    if at is None or 2 * keyed >= len(lines):
        return 2 * keyed >= len(lines)
    return at == 0 or 2 * sum(len(row) >= len(rows[at]) for row in rows[at:]) > len(rows)


def _parse_json(text: str, path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) == len(pairs):
            return found
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise StoryctlError(
            f"{path} has {counted(len(repeated), 'duplicate key')}: {name_some(repeated)}.",
            hint="Keep one entry for each.",
        )

    is_named_so = path.suffix.lower() in _JSON_LINES_SUFFIXES
    is_one_value = not is_named_so or re.match(r"\s*(\[|\{\s*[\r\n])", text)
    is_lines = _OPENS_JSON_LINES.match(text) or not is_one_value
    if is_lines and len(lines := list(parse_json_lines(text, path))) != 1:
        return JsonLines(lines)
    return parse_json(text, path, object_pairs_hook=unique)
