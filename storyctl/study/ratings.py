"""A file of stories with people's ratings of them: JSON, JSON Lines, or a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, mode
from typing import Any, NamedTuple

from storyctl.data.cells import Fields, cell_number, plain_name, unpacked
from storyctl.data.columns import Columns, find_columns, names_an_id
from storyctl.data.stories import to_stories
from storyctl.data.tables import LINES_FORMAT, read_records
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story
from storyctl.reporting import note, warn

FORMAT = "storyctl-ratings-1"
_SYSTEM_COLUMNS = ("system", "systemname", "systemid", "model", "modelname", "method")
_STRAY_RATIO = 4
_HINT = 'Give each record a "system", an "id", its "story" and a "rating".'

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


@dataclass(frozen=True)
class Rated:
    """One system's story, with people's ratings of it.

    `raters` holds each rater's value for each aspect.
    """

    system: str
    story: Story
    raters: list[dict[str, float]]

    @property
    def aspects(self) -> list[str]:
        return list(dict.fromkeys(aspect for rater in self.raters for aspect in rater))

    def mean(self, aspects: Sequence[str]) -> float:
        """The mean of those of `aspects` that were rated, rounded so that equal ratings tie."""
        given = ([rater[name] for rater in self.raters if name in rater] for name in aspects)
        return round(fmean(fmean(values) for values in given if values), 9)

    def means_by_rater(self, aspects: Sequence[str]) -> list[float]:
        """The same mean for each rater who left none of its aspects out."""
        rated = set(aspects).intersection(self.aspects)
        whole = (rater for rater in self.raters if rated <= rater.keys())
        return [round(fmean(rater[name] for name in rated), 9) for rater in whole]


class _Record(NamedTuple):
    """One record's story, and the cells of each of its raters, which may not all be ratings."""

    fields: Fields
    story: Story
    raters: list[Mapping[str, Any]]


def read_ratings(path: Path, aspects: Sequence[str] = ()) -> list[Rated]:
    """Read the rated stories in a file. `aspects` are columns that the user says are ratings.

    Records with one system and one id are further raters of one story.
    """
    records = _records(path)
    cells = defaultdict(list)
    for name, cell in (pair for r in records for rater in r.raters for pair in rater.items()):
        cells[name].append(cell)
    # A study's own file holds only its criteria, whatever they are called.
    is_own = all(record.fields.get("format") for record in records)
    columns = list(cells) if is_own else rating_columns(cells, aspects, path)
    systems = _systems(records, path)
    found: dict[tuple[str, str], Rated] = {}
    for (fields, story, raters), system in zip(records, systems, strict=True):
        rated = found.setdefault((system, story.id), Rated(system, story, []))
        if rated.story.text.split() != story.text.split():
            raise StoryctlError(
                f"{fields.place}: {system} has another text for {story.id} earlier in the file.",
                hint="Give each of a system's stories its own id.",
            )
        rated.raters.extend(filter(None, (_values(r, columns, fields.place) for r in raters)))
    if not (usable := [rated for rated in found.values() if rated.raters]):
        raise StoryctlError(f"{path} holds no ratings.", hint=_HINT)
    if len(usable) < len(found):
        note(f"{path}: passed over {counted(len(found) - len(usable), 'unrated story')}.")
    _warn_of_stray_systems(usable, path)
    return usable


def system_key(name: str) -> str:
    """What the spellings of one system's name have in common: `My-Model` is `my model.` too."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .,;")


def _records(path: Path) -> list[_Record]:
    if (records := read_records(path)).format == LINES_FORMAT:
        raise StoryctlError(f"{path} is not JSON, or a table with a header.", hint=_HINT)
    if not records.rows:
        return []
    for fields in records:
        if fields.get("format") not in (None, FORMAT):
            raise fields.fault("format", f"{FORMAT}; a later one needs a later storyctl")
    columns = find_columns(records, "ratings")
    stories, _ = to_stories(records, columns, "ratings")
    if len(stories) != len(records.rows):
        raise StoryctlError(f"{path} has a record with several stories.", hint=_HINT)
    return [_record(*pair, columns) for pair in zip(records, stories, strict=True)]


def _record(fields: Fields, story: Story, columns: Columns) -> _Record:
    if (given := unpacked(fields.get("ratings"), fields.place)) is not None:
        listed = given if isinstance(given, list) else [given]
        raters = [rater if isinstance(rater, dict) else {"rating": rater} for rater in listed]
        return _Record(fields, story, list(map(by_aspect, raters)))
    further = {
        name: fields.get(name)
        for name in fields.keys
        if name not in (*columns.texts, columns.split, _system_column(fields))
        and plain_name(name) not in ("", "format")
        and not names_an_id(name)
    }
    return _Record(fields, story, [by_aspect(further)])


def _system_column(fields: Fields) -> str:
    keys = {plain_name(key): key for key in fields.keys}
    return next((keys[name] for name in _SYSTEM_COLUMNS if name in keys), "system")


def _systems(records: list[_Record], path: Path) -> list[str]:
    """Each record's system, under the spelling that the file uses most."""
    names = [record.fields.id(_system_column(record.fields)) for record in records]
    spellings = defaultdict(list)
    for name in names:
        spellings[system_key(name)].append(name)
    usual = {key: mode(spelt) for key, spelt in spellings.items()}
    for name in dict.fromkeys(names):
        if name != (kept := usual[system_key(name)]):
            note(f"{path}: took the system {name!r} to be {kept!r}.")
    return [usual[system_key(name)] for name in names]


def _warn_of_stray_systems(stories: list[Rated], path: Path) -> None:
    sizes = Counter(rated.system for rated in stories)
    for system, size in sizes.items():
        if _STRAY_RATIO * size <= max(sizes.values()):
            warn(
                f"{path}: the system {system!r} has only {counted(size, 'story')}, where another "
                f"has {max(sizes.values()):,}. If its name is misspelt, correct it."
            )


def _values(cells: Mapping[str, Any], columns: Sequence[str], place: str) -> dict[str, float]:
    values = {}
    for name in columns:
        if (value := cell_number(str(cells.get(name)))) is not None:
            values[aspect_name(name)] = value
        elif not is_missing(cells.get(name)):
            raise Fields(dict(cells), place).fault(name, "a number, or empty for no rating")
    return values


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
