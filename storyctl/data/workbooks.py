"""Excel's .xlsx files, as the table that their sheets hold."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from storyctl.data.csv_tables import ROWS_SEARCHED_FOR_HEADER, Row, Table
from storyctl.data.splits import split_named_by
from storyctl.errors import StoryctlError, first_line, name_some
from storyctl.files.text import MAX_FILE_BYTES, read_bytes, too_large


def read_workbook(path: Path, *, is_header: Callable[[list[str]], bool]) -> Table:
    """The one sheet that holds stories, or all such if each is named after a split."""
    tables = {name: _table(rows, is_header) for name, rows in _sheets(path).items() if rows}
    tables = {name: table for name, table in tables.items() if table.header} or tables
    if len(tables) < 2:
        return next(iter(tables.values()), Table(None, [], ""))
    splits = {name: split_named_by([name]) for name in tables}
    header, *others = (table.header for table in tables.values())
    if not header or not all(splits.values()) or any(other != header for other in others):
        raise StoryctlError(
            f"{path} has stories on {len(tables)} sheets: {name_some(tables)}.",
            hint="Keep one, or give them the same header and name them train, val and test.",
        )
    rows = [
        Row(row.line, [str(splits[name]), *row.cells])
        for name, table in tables.items()
        for row in table.rows
    ]
    return Table(["Split" if "split" in header else "split", *header], rows, "")


def _sheets(path: Path) -> dict[str, list[Row]]:
    from openpyxl import load_workbook

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_FILE_BYTES:
            raise too_large(path)
        # The library warns of styles and extensions that it would drop on saving.
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(content, read_only=True, data_only=True)
            return {s.title: _rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    except (StoryctlError, MemoryError):
        raise
    except Exception as error:
        # A damaged or foreign archive raises nearly anything, from KeyError to XML's own errors.
        raise StoryctlError(
            f"{path} is not a readable .xlsx workbook ({first_line(error)}).",
            hint="Save it as .xlsx or as CSV. If it is an archive, unpack it.",
        ) from None


def _rows(sheet: Any) -> list[Row]:
    # Other programs than Excel often record a wrong size, which would cut the rows short.
    sheet.reset_dimensions()
    values: Iterable[tuple[Any, ...]] = sheet.iter_rows(values_only=True)
    rows = (Row(number, list(map(_text, cells))) for number, cells in enumerate(values, start=1))
    return [row for row in rows if any(cell.strip() for cell in row.cells)]


def _text(value: Any) -> str:
    # Excel keeps 15 digits of a number, so a longer id is shown as rounded, and then refused.
    if isinstance(value, int | float) and abs(value) >= 1e15:
        return f"{value:.5E}"
    return "" if value is None else str(value)


def _table(rows: list[Row], is_header: Callable[[list[str]], bool]) -> Table:
    width = max(2, *(len(row.cells) for row in rows))
    rows = [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows]
    for index, row in enumerate(rows[:ROWS_SEARCHED_FOR_HEADER]):
        if is_header(row.cells):
            return Table(row.cells, rows[index + 1 :], "")
    return Table(None, rows, "")
