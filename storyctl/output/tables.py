"""Tables for the terminal, Markdown, LaTeX and CSV. In each, users' text stays text."""

import csv
import io
import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from rich.text import Text

from storyctl.errors import StoryctlError, name_some
from storyctl.output.console import plain, show
from storyctl.reporting import warn

DECIMALS = 2

_GAP = 2


_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_MORE_GREEK = "pi rho varsigma sigma tau upsilon phi chi psi omega"
_MATHS = {
    **{chr(ord("α") + place): name for place, name in enumerate(_GREEK.split())},
    **{chr(ord("π") + place): name for place, name in enumerate(_MORE_GREEK.split())},
    "Δ": "Delta",
    "Σ": "Sigma",
    "±": "pm",
    "×": "times",
    "≤": "leq",
    "≥": "geq",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "rightarrow",
    "≈": "approx",
}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"$\\{name}$" for character, name in _MATHS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the `\\` that ends a row, either of these would be read as its argument.
        "[": "{[}",
        "*": "{*}",
    }
)
# All but what pdfLaTeX sets in its default font encoding.
_FOREIGN = re.compile("[^ -~\xa0¡£§©®°·¿À-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥİıŁ-ňŌ-ťŨ-űŴ-ž–—‘’“”†‡•…€]+")


@dataclass(frozen=True)
class Bold:
    """A cell that opens with `text` in bold, and goes on with `rest`."""

    text: str
    rest: str = ""


Cell = str | float | Bold | None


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

    The first column names the rows, and the others hold figures, except that with `ends_in_prose`
    the last one holds running text. `groups` has the heading of each row that opens a group, by the
    row's index; an empty heading is only a rule.

    On a terminal, a row whose name begins with a space is a detail of the row above.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    signature: str | None = None
    groups: Mapping[int, str] = field(default_factory=dict)
    decimals: int = DECIMALS
    ends_in_prose: bool = False

    def texts(
        self, escaped: Callable[[str], str] = str, bold: str = "%s"
    ) -> Iterator[tuple[str | None, list[str]]]:
        """Each row as text, after the heading of the group that it opens. The header is first."""

        def written(cell: Cell) -> str:
            if isinstance(cell, Bold):
                return bold % written(cell.text) + written(cell.rest)
            return escaped(_text(cell, self.decimals))

        for index, row in enumerate((self.header, *self.rows), start=-1):
            heading = self.groups.get(index)
            yield heading and written(heading), list(map(written, row))


def chosen_format(output_format: Format, *, as_json: bool) -> Format:
    """The format that `--format` and `--json` ask for together."""
    if as_json and output_format not in (Format.RICH, Format.JSON):
        raise StoryctlError(
            f"--json prints JSON, so --format {output_format} has no effect.", hint="Leave out one."
        )
    return Format.JSON if as_json else output_format


def show_tables(
    summary: Table, details: Table | None, format: Format, examples: Table | None = None
) -> None:
    """Print a summary after its details and examples.

    The summary comes last, where a terminal leaves it in view. CSV holds just one table.
    """
    for table in filter(None, (details, examples)):
        show_table(table, format)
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
    escaped = partial(re.sub, r"[\\`*_\[\]<>|&~$]", r"\\\g<0>")

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    (_, header), *rows = table.texts(escaped, "**%s**")
    last = ":--" if table.ends_in_prose else "--:"
    lines = [line(header), line([":--", *["--:"] * (len(header) - 2), last][: len(header)])]
    for heading, cells in rows:
        lines += [line([f"*{heading}*", *[""] * (len(header) - 1)])] if heading else []
        lines.append(line(cells))
    if table.notes:
        lines += ["", *(escaped(_text(note)) for note in table.notes)]
    if table.signature:
        lines += ["", f"`{_text(table.signature).replace('`', '')}`"]
    return "\n".join(lines) + "\n"


def as_latex(table: Table) -> str:
    """A `tabular` with booktabs rules. The notes are comments, for the caption."""
    width = len(table.header)
    columns = "l" + "r" * (width - 1)
    if table.ends_in_prose:
        columns = columns[:-1] + r"p{0.6\linewidth}"
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    for index, (heading, cells) in enumerate(table.texts(latex_text, r"\textbf{%s}"), start=-1):
        if index == 0 or heading is not None:
            lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{heading}}}}} \\")
        # A star that takes no room keeps the figures of a column in line.
        figures = slice(1, width - table.ends_in_prose)
        cells[figures] = [re.sub(r"\{\*\}$", r"\\rlap{*}", cell) for cell in cells[figures]]
        lines.append(" & ".join(cells) + r" \\")
    mention_foreign_characters("".join(lines))
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += [f"% {_text(note)}" for note in (*table.notes, table.signature) if note]
    return "\n".join(lines) + "\n"


def as_csv(table: Table) -> str:
    """Figures keep their precision. The signature is a last column, and notes are left out."""

    def guarded(cell: Cell) -> Cell:
        if not isinstance(cell, str | Bold):
            return cell
        # A spreadsheet would run these as formulas.
        return f"'{text}" if (text := _text(cell)).lstrip().startswith(tuple("=+-@")) else text

    header, signature = (["signature"], [table.signature]) if table.signature else ([], [])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guarded, [*table.header, *header]))
    writer.writerows(map(guarded, [*row, *signature]) for row in table.rows)
    return text.getvalue()


def _text(cell: Cell, decimals: int = DECIMALS) -> str:
    if isinstance(cell, Bold):
        cell = cell.text + cell.rest
    if isinstance(cell, str):
        return plain(re.sub(r"[\t\r\n\u2028\u2029]+", " ", cell)).plain
    return "n/a" if cell is None else f"{cell:.{decimals}f}"


def _show_in_terminal(table: Table) -> None:
    from rich.table import Table as RichTable

    (_, header), *rows = table.texts()
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 240
    panels = _panels([header, *(cells for _, cells in rows)], width)
    for number, columns in enumerate([range(1, len(header))] if table.ends_in_prose else panels):
        panel = RichTable(box=None, pad_edge=False)
        panel.add_column(Text(header[0]), overflow="fold")
        for column in columns:
            if table.ends_in_prose and column == len(header) - 1:
                panel.add_column(Text(header[column]), overflow="fold")
            else:
                panel.add_column(Text(header[column]), justify="right", no_wrap=True)
        for (heading, texts), row in zip(rows, table.rows, strict=True):
            if heading:
                panel.add_row(Text(heading, "italic underline"))
            cells = (
                Text(texts[n], "bold" if isinstance(row[n], Bold) else "") for n in (0, *columns)
            )
            panel.add_row(*cells, style="dim" if texts[0].startswith(" ") else None)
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


def latex_text(text: str) -> str:
    """One line of text, escaped. A character that would stop pdfLaTeX is left to other engines."""
    escaped = unicodedata.normalize("NFC", text).translate(_ESCAPES)
    return _FOREIGN.sub(lambda run: rf"\ifdefined\Umathcode {run[0]}\else?\fi{{}}", escaped)


def mention_foreign_characters(latex: str) -> None:
    if found := dict.fromkeys("".join(_FOREIGN.findall(latex))):
        warn(
            f"pdfLaTeX prints ? for {name_some(found)}. "
            "Use XeLaTeX or LuaLaTeX, with a font that has them."
        )
