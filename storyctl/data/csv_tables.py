"""CSV and TSV as scripts write them and as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from storyctl.errors import StoryctlError, counted
from storyctl.files.text import split_lines
from storyctl.reporting import note

_DELIMITERS = "\t,;|"
ROWS_SEARCHED_FOR_HEADER = 20
_NUMBER = re.compile(r"[-+]?([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


class Row(NamedTuple):
    """The cells of one row, and its line in the file."""

    line: int
    cells: list[str]


class Table(NamedTuple):
    """A parsed CSV or TSV file.

    `header` is None where the file has none. Empty rows are left out.
    A workbook has no `delimiter`.
    """

    header: list[str] | None
    rows: list[Row]
    delimiter: str


def parse_table(text: str, path: Path, *, is_header: Callable[[list[str]], bool]) -> Table:
    """Find the delimiter and the header, which may stand below a title."""
    lines = split_lines(text)
    for number, line in islice(_filled(lines), ROWS_SEARCHED_FOR_HEADER):
        for delimiter in _DELIMITERS:
            if len(header := _cells_of(line, delimiter)) > 1 and is_header(header):
                above = [n for n, title in _filled(lines[: number - 1]) if title[:4] != "sep="]
                if above:
                    note(f"{path}: passed over {counted(len(above), 'line')} above the header.")
                rows = _rows(lines, number, delimiter, path)
                # Joining files repeats the header.
                return Table(header, [row for row in rows if row.cells != header], delimiter)
    first = next((line for _, line in _filled(lines)), "")
    # Without a header the id comes first, so the first delimiter met is the file's.
    found = re.search("\t", first) or re.search(f"[{_DELIMITERS}]", first)
    if found is None:
        raise StoryctlError(
            f"{path} is not JSON, JSON Lines or a table." if first else f"{path} is empty.",
            hint="Give it a header and several columns, or write an id, a tab and the text on "
            "each line.",
        )
    return Table(None, _rows(lines, 0, found[0], path), found[0])


def cell_number(cell: str) -> float | None:
    """A rating as a spreadsheet writes it, with a decimal point or a decimal comma."""
    text = cell.strip().replace("\u2212", "-").replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def _filled(lines: list[str]) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(lines, start=1) if line.strip(f"{_DELIMITERS} "))


def _cells_of(line: str, delimiter: str) -> list[str]:
    return [_unquoted(cell) for cell in line.split(delimiter)]


def _unquoted(cell: str) -> str:
    bare = cell.strip(" ")
    return bare[1:-1].replace('""', '"') if _QUOTED.fullmatch(bare) else cell


def _rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> list[Row]:
    try:
        rows = list(_quoted_rows(lines, skipped, delimiter, path))
    except StoryctlError:
        if delimiter != "\t":
            raise
        rows = None
    # Scripts write TSV without quoting, so there a text may well open with a quotation mark.
    if rows is None or (delimiter == "\t" and _swallows_rows(rows)):
        numbered = enumerate(lines[skipped:], start=skipped + 1)
        rows = [Row(number, _cells_of(line, delimiter)) for number, line in numbered]
    return [row for row in rows if any(cell.strip() for cell in row.cells)]


def _swallows_rows(rows: list[Row]) -> bool:
    return any(re.search(r"\n\S*[0-9]\S*\t", cell) for row in rows for cell in row.cells)


def _quoted_rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO("\n".join(lines[skipped:])), delimiter=delimiter, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            # People type a space after the delimiter, which hides a cell's quotes from `csv`.
            if any(cell.startswith(' "') for cell in cells) and delimiter != "\t":
                cells = _spaced_cells(lines[line - 1], delimiter) or cells
            yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise StoryctlError(
                f"{path}, line {line}: a cell is over the limit of "
                f"{csv.field_size_limit():,} characters.",
                hint="Shorten it, or close its quotation mark.",
            ) from None
        raise StoryctlError(
            f"{path}, line {line}: a quotation mark is out of place.",
            hint='Put the whole cell in quotes, and double those inside it: "a ""b"" c".',
        ) from None


def _spaced_cells(line: str, delimiter: str) -> list[str] | None:
    """The cells of `1, "a, b"`; None where the quotes are the text's own."""
    if not re.match(rf'[^"{delimiter}]*[{delimiter}] +"', line):
        return None
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
