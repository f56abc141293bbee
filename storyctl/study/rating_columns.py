"""Which columns of a table of rated stories are ratings, and which are bookkeeping."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from storyctl.data.columns import plain_name
from storyctl.data.csv_tables import cell_number
from storyctl.errors import StoryctlError
from storyctl.reporting import note

# As R, pandas, spreadsheets and people write "no value".
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—", ".", "?"}
_WHO = "rater|annotator|worker|judge|coder|reviewer|evaluator|assessor|participant|respondent|user"
_WHICH = "id|idx|index|no|nr|num|number|row|trial|batch|session|version|seed"
_WHEN = r"time|timestamp|date|elapsed|taken|spent|\w*(duration|seconds)|secs?|s|ms|minutes|mins?"
# A name is judged by its last word, so `rater number` is bookkeeping and `rater score` is not.
_BOOKKEEPING = re.compile(
    rf"(.* )?({_WHO}|{_WHICH}|{_WHEN})|({_WHO})id|(unnamed|level)( [0-9]+)*"
    "|x|subject|order|position|round|page|question|age|length|reward|max assignments|"
    "n|(.* )?(count|raters|sd|std|stdev)"
)
_ASPECT_COLUMNS = ("aspect", "criterion", "dimension", "variable")
_VALUE_COLUMNS = ("rating", "score", "value")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# No rating scale is this many times as long as another in the same study.
_SCALE_RATIO = 4
_LONGEST_SHORT_SCALE = 7


def by_aspect(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """One rater's cells. In a long table, one names the aspect and another holds its rating."""
    plain = {plain_name(name): cell for name, cell in cells.items()}
    aspects = [plain[name] for name in _ASPECT_COLUMNS if name in plain]
    values = [plain[name] for name in _VALUE_COLUMNS if name in plain]
    if len(aspects) == len(values) == 1 and cell_number(str(aspects[0])) is None:
        return {str(aspects[0]): values[0]}
    return cells


def is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in _MISSING


def aspect_name(column: str) -> str:
    return column.strip().lower()


def rating_columns(
    columns: Mapping[str, Sequence[Any]], named: Sequence[str], path: Path
) -> list[str]:
    """The columns that hold ratings: all with numbers if the user `named` any, or else a choice."""
    numbers = {name: found for name, cells in columns.items() if (found := _numbers(cells))}
    # Words under this name get an error from the caller, and are not passed over.
    worded = [name for name in columns if name not in numbers and plain_name(name) == "rating"]
    if named:
        wanted = [name for name in numbers if aspect_name(name) in named]
        # The caller names an unknown aspect, beside the known ones.
        return wanted if len(wanted) >= len(set(named)) else list(numbers)
    chosen = [name for name in numbers if not _BOOKKEEPING.fullmatch(_words(name))]
    if passed := [repr(name) for name in columns if name not in chosen + worded]:
        note(f"{path}: passed over {', '.join(passed)}, as not ratings. --aspect NAME takes one.")
    for name in chosen if len(chosen) > 1 else ():
        if doubt := _doubt(numbers[name], [numbers[other] for other in chosen if other != name]):
            raise StoryctlError(
                f"{path}: column {name!r} {doubt}, so it may not hold ratings.",
                hint="Name each column of ratings with --aspect.",
            )
    if chosen:
        note(f"{path}: the ratings are in {', '.join(map(repr, chosen))}.")
    return chosen + worded


def _numbers(cells: Sequence[Any]) -> list[float]:
    return [value for cell in cells if (value := cell_number(str(cell))) is not None]


def _words(name: str) -> str:
    """`WorkTimeInSeconds` becomes `work time in seconds`."""
    return " ".join(re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", name).lower()))


def _doubt(values: list[float], others: list[list[float]]) -> str | None:
    first = min(values)
    if len(values) > _LONGEST_SHORT_SCALE and all(
        value == first + step for step, value in enumerate(sorted(values))
    ):
        return "counts the rows"
    top, least = max(map(abs, values)), min(max(map(abs, other)) for other in others)
    if top > _SCALE_RATIO * least:
        return f"goes up to {top:g}, where another goes up to {least:g}"
    return None
