"""Scores copied from papers: reading them, and setting them under a comparison's columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from storyctl import registry
from storyctl.comparison.results import ByScore, SystemResult
from storyctl.comparison.tables import quoted_mark
from storyctl.data.cells import cell_number, plain_name
from storyctl.data.choices import chosen_columns
from storyctl.data.tables import KEYED_FORMAT, LINES_FORMAT, json_records, read_records
from storyctl.errors import StoryctlError, name_some
from storyctl.reporting import note, warn
from storyctl.scoring.reward_metrics import reward_metric_names
from storyctl.scoring.scorer import Scored

MAX_ROWS = 1000

_NAMES = ("system", "model", "method", "name", "systems", "models", "methods")
_SOURCES = ("source", "paper", "citation", "reference", "from")
_ABBREVIATIONS = {
    **{f"b{order}": f"bleu-{order}" for order in range(1, 5)},
    **{f"bleu{order}": f"bleu-{order}" for order in range(1, 5)},
    **dict.fromkeys(("r", "rl", "rouge", "rougel"), "rouge-l"),
    **dict.fromkeys(("c", "ciderd"), "cider"),
    "m": "meteor",
    "s": "spice",
}
_NO_FIGURE = ("", "na", "nan", "none", "null")
# Papers add a margin, a percent sign, bold and marks for footnotes.
_ORNAMENTS = re.compile(r"(±|\+/?-|\\pm).*|\\textbf|[%*†‡${}]")
_HINT = "Give a row for each system and a column for each score, as in `system,BLEU-4,METEOR`."

_Record = tuple[str, list[tuple[str, Any]]]
"""A row's place in its file, and its cells under their columns."""


class Quoted(NamedTuple):
    """One row of scores from a paper. `scores` are keyed by the file's own column names."""

    name: str
    source: str | None
    scores: ByScore
    file: Path


def read_quoted(path: Path) -> list[Quoted]:
    """Read a table, JSON or JSON Lines. A file of one row without a name is named by the file."""
    metrics = {*(entry.name for entry in registry.available("metric")), *reward_metric_names()}
    records = list(_records(path, metrics))
    if len(records) > MAX_ROWS:
        raise StoryctlError(
            f"{path} has {len(records):,} rows, over the limit of {MAX_ROWS:,}.", hint=_HINT
        )
    rows, without_figures = [], []
    for place, cells in records:
        scores = _scores([cell for cell in cells if _names_a_score(cell[0], metrics)], place)
        others = [cell for cell in cells if not _names_a_score(cell[0], metrics)]
        name, source = _name_and_source(others)
        if all(score is None for score in scores.values()):
            without_figures += [name] if plain_name(name) else []
        elif name or len(records) == 1:
            rows.append(Quoted(name or path.stem, source, scores, path))
        else:
            raise StoryctlError(f"{place}: the row names no system.", hint=_HINT)
    if not rows:
        raise StoryctlError(f"{path} holds no scores that storyctl knows.", hint=_HINT)
    if without_figures:
        note(f"{path}: passed over rows without scores: {name_some(without_figures)}.")
    columns = dict.fromkeys(column for _, cells in records for column, _ in cells)
    if unknown := [
        column
        for column in columns
        if plain_name(column) not in ("", *_NAMES, *_SOURCES)
        and not _names_a_score(column, metrics)
    ]:
        note(f"{path}: read no scores from {name_some(unknown)}, which no metric is called.")
    return rows


def named_apart(rows: Sequence[Quoted], measured: Collection[str]) -> list[Quoted]:
    """The rows, renamed where a script could look one up in place of a measured row."""
    return [
        row._replace(name=f"{row.name} {quoted_mark(row.source)}") if row.name in measured else row
        for row in rows
    ]


def quoted_results(rows: Sequence[Quoted], columns: Scored) -> list[SystemResult]:
    """The rows under the comparison's columns."""
    names = {plain_name(name): name for name in columns.scores()}
    measured = filter(None, columns.measurements.values())
    percentages = [name for m in measured if m.chosen.metric.scale == 100 for name in m.scores]
    unused: dict[Path, dict[str, None]] = {}
    results = []
    for row in rows:
        scores: ByScore = dict.fromkeys(names.values())
        for column, score in row.scores.items():
            if name := names.get(plain_name(_score_name(column))):
                scores[name] = score
            else:
                unused.setdefault(row.file, {})[column] = None
        results.append(_result(row.name, row.source, _on_our_scale(row, scores, percentages)))
    for file, left_out in unused.items():
        note(f"{file}: left out {name_some(left_out)}, which this comparison does not measure.")
    return results


def _result(name: str, source: str | None, scores: ByScore) -> SystemResult:
    return SystemResult(
        name=name,
        quoted=True,
        source=source,
        items=0,
        seeds=0,
        scores=scores,
        intervals=dict.fromkeys(scores),
        gaps=dict.fromkeys(scores),
        gap_intervals=dict.fromkeys(scores),
        p_values=dict.fromkeys(scores),
        uncorrected_p_values=dict.fromkeys(scores),
        spread=dict.fromkeys(scores),
        per_item={},
    )


def _on_our_scale(row: Quoted, scores: ByScore, percentages: Collection[str]) -> ByScore:
    """pycocoevalcap and some papers give fractions of 1, in which only CIDEr can pass 1."""
    figures = [score for score in row.scores.values() if score is not None]
    given = {name: score for name in percentages if (score := scores[name]) is not None}
    if sum(score < 1 for score in figures) > max(1, len(figures) / 2) and max(figures) <= 10:
        note(f"{row.file}: the scores of {row.name} are fractions, so they are multiplied by 100.")
        return scores | {name: round(score * 100, 12) for name, score in given.items()}
    if small := [name for name, score in given.items() if 0 < score < 2]:
        warn(
            f"{row.file}: {row.name} has {name_some(small)} under 2, on a scale that runs to 100. "
            "It is shown as written; if it is a fraction, multiply it by 100."
        )
    return scores


def _records(path: Path, metrics: Collection[str]) -> Iterator[_Record]:
    def is_header(cells: list[str]) -> bool:
        # A title may mention a metric, but only in passing.
        named = (_names_a_score(cell, metrics) and " " not in _bare(cell) for cell in cells)
        return any(named) and all(cell_number(cell) is None for cell in cells)

    records = read_records(path, is_header=is_header)
    if records.format == LINES_FORMAT or (records.is_sheet and not records.has_names):
        raise StoryctlError(f"{path} has no header that names a score.", hint=_HINT)
    if records.format == KEYED_FORMAT:
        records = json_records(_keyed_rows(records.document), str(path))
    chosen = chosen_columns(records, "quoted")
    named = {
        part: records.column(chosen[part][0]) for part in ("system", "source") if part in chosen
    }
    for index, row in enumerate(records.rows):
        if records.is_sheet and 1 < len(row) < (width := len(records.header)):
            raise StoryctlError(
                f"{records.place(index)}: {len(row)} cells stand under {width} columns.",
                hint="Give each column a cell, with - for no score.",
            )
        cells = row | row["scores"] if isinstance(row.get("scores"), dict) else row
        taken = {"scores", *(chosen[part][0] for part in named)}
        own = [(part, column[index]) for part, column in named.items()]
        yield records.place(index), own + [cell for cell in cells.items() if cell[0] not in taken]


def _keyed_rows(document: dict[str, Any]) -> list[Any]:
    """An object holds a row for each system's name, or a list of rows, or is itself one row."""
    values = list(document.values())
    if "scores" not in document and all(isinstance(row, dict) for row in values):
        return [{"system": name} | row for name, row in document.items()]
    return values[0] if len(values) == 1 and isinstance(values[0], list) else [document]


def _scores(cells: list[tuple[str, Any]], place: str) -> ByScore:
    uses = Counter(_score_name(column) for column, _ in cells)
    if repeated := [column.strip() for column, _ in cells if uses[_score_name(column)] > 1]:
        raise StoryctlError(
            f"{place}: {name_some(repeated)} name the same score.", hint="Keep one of them."
        )
    scores: ByScore = {}
    for column, cell in cells:
        scores[column.strip()] = score = cell_number(_ORNAMENTS.sub("", str(cell)))
        if score is None and plain_name(str(cell)) not in _NO_FIGURE:
            raise StoryctlError(
                f"{place}: {column.strip()} is {str(cell).strip()[:40]!r}, which is not a number.",
                hint="Write a figure such as 12.4, or - where the paper gives none.",
            )
    return scores


def _name_and_source(cells: list[tuple[str, Any]]) -> tuple[str, str | None]:
    """Without a column for it, the name is the first cell that is no number, such as an index."""
    texts = [(plain_name(column), "" if c is None else str(c).strip()) for column, c in cells]
    names = [text for key in _NAMES for column, text in texts if column == key]
    names += [t for column, t in texts if t and column not in _SOURCES and cell_number(t) is None]
    source = next((text for column, text in texts if column in _SOURCES and text), None)
    return next(iter(names), ""), source


def _bare(column: str) -> str:
    return re.sub(r"\(\W*\)|[↑↓%*]| (?=\w\b)", "", column).strip()


def _score_name(column: str) -> str:
    """Our spelling of `B@4`, `Bleu_4`, `CIDEr-D` or `METEOR ↑`."""
    return _ABBREVIATIONS.get(plain_name(column)) or "-".join(
        re.findall(r"[^\W_]+", column.casefold())
    )


def _names_a_score(column: str, metrics: Collection[str]) -> bool:
    return any(f"{_score_name(column)}-".startswith(f"{metric}-") for metric in metrics)
