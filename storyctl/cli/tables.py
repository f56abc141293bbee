"""Tables for the terminal, Markdown, LaTeX and CSV. In each, users' text stays text."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from storyctl.cli.console import plain, show
from storyctl.reporting import warn

Cell = str | float | None

_GAP = 2
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the `\\` that ends a row, either of these would be read as its argument.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Format(StrEnum):
    """The formats that a table can be printed in."""

    RICH = "rich"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of results, ready to print in any format.

    The first column names the rows, and the others hold figures.

    On a terminal, a row whose name begins with a space is a detail of the row above.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    signature: str | None = None


def chosen_format(output_format: Format, *, as_json: bool) -> Format:
    """The format that `--format` and `--json` ask for together."""
    if as_json and output_format not in (Format.RICH, Format.JSON):
        warn(f"--json prints JSON, so --format {output_format} has no effect. Leave out one.")
    return Format.JSON if as_json else output_format


def show_tables(summary: Table, details: Table | None, format: Format) -> None:
    """Print a summary and its details.

    The summary comes last, where a terminal leaves it in view. CSV holds just one table.
    """
    if details:
        show_table(details, format)
        if format is Format.CSV:
            return
        print()
    show_table(summary, format)


def show_table(table: Table, format: Format) -> None:
    if format is Format.RICH:
        _show_in_terminal(table)
        return
    writers = {Format.MARKDOWN: as_markdown, Format.LATEX: as_latex, Format.CSV: as_csv}
    text = writers[format](table)
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))


def as_markdown(table: Table) -> str:
    def escaped(cell: Cell) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _text(cell))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    header, *rows = (line([escaped(cell) for cell in row]) for row in (table.header, *table.rows))
    lines = [header, line([":--", *["--:"] * (len(table.header) - 1)]), *rows]
    if table.notes:
        lines += ["", *map(escaped, table.notes)]
    if table.signature:
        lines += ["", f"`{table.signature.replace('`', '')}`"]
    return "\n".join(lines) + "\n"


def as_latex(table: Table) -> str:
    """A `tabular` with booktabs rules. The notes are comments, for the caption."""

    def line(cells: Sequence[Cell]) -> str:
        texts = ("".join(_LATEX.get(part, part) for part in _text(cell)) for cell in cells)
        return " & ".join(texts) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        *(f"% {_text(note)}" for note in (*table.notes, table.signature) if note),
    ]
    return "\n".join(lines) + "\n"


def as_csv(table: Table) -> str:
    """Figures keep their precision. The signature is a last column, and notes are left out."""

    def guarded(cell: Cell) -> Cell:
        if not isinstance(cell, str):
            return cell
        # A spreadsheet would run these as formulas.
        return f"'{text}" if (text := _text(cell)).lstrip().startswith(tuple("=+-@")) else text

    signed = bool(table.signature)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guarded, [*table.header, *["signature"] * signed]))
    writer.writerows(map(guarded, [*row, *[table.signature] * signed]) for row in table.rows)
    return text.getvalue()


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return plain(re.sub(r"[\t\r\n\u2028\u2029]+", " ", cell)).plain
    return "n/a" if cell is None else f"{cell:.2f}"


def _show_in_terminal(table: Table) -> None:
    from rich.table import Table as RichTable

    header, *rows = ([_text(cell) for cell in row] for row in (table.header, *table.rows))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 240
    for number, columns in enumerate(_panels([header, *rows], width)):
        panel = RichTable(box=None, pad_edge=False)
        panel.add_column(plain(header[0]), overflow="fold")
        for column in columns:
            panel.add_column(plain(header[column]), justify="right", no_wrap=True)
        for row in rows:
            cells = (plain(row[column]) for column in (0, *columns))
            panel.add_row(*cells, style="dim" if row[0].startswith(" ") else None)
        if number:
            print()
        show(panel)
    if table.notes or table.signature:
        print()
    for note in table.notes:
        show(plain(note))
    if table.signature:
        # Wrapping would put a line break into what people copy.
        print(_text(table.signature))


def _panels(rows: list[list[str]], width: int) -> Iterator[list[int]]:
    """Groups of columns that fit beside the first, so that no figure is ever cut short."""
    widths = [max(plain(cell).cell_len for cell in column) for column in zip(*rows, strict=True)]
    room = width - min(widths[0], width // 3)
    columns: list[int] = []
    for column in range(1, len(widths)):
        if columns and sum(widths[other] + _GAP for other in (*columns, column)) > room:
            yield columns
            columns = []
        columns.append(column)
    yield columns
