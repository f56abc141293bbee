"""A file of stories with people's ratings of them: JSON, JSON Lines, or a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, mode
from typing import Any, NamedTuple

from storyctl.data.cells import Fields, Records, cell_number, filled_down, plain_name, unpacked
from storyctl.data.choices import NONE, chosen_columns, flag, table_options
from storyctl.data.columns import SYSTEMS, find_columns, names_an_id
from storyctl.data.stories import Rows
from storyctl.data.tables import LINES_FORMAT, read_records
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story
from storyctl.reporting import note, warn

FORMAT = "storyctl-ratings-1"
_STRAY_RATIO = 4
_MOST_CODES = 4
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
    system: str
    story: Story
    raters: list[Mapping[str, Any]]


def read_ratings(path: Path, aspects: Sequence[str] = ()) -> list[Rated]:
    """Read the rated stories in a file. `aspects` are columns that the user says are ratings.

    Records with one system and one id are further raters of one story.
    """
    if (table := read_records(path)).format == LINES_FORMAT:
        raise StoryctlError(f"{path} is not JSON, or a table with a header.", hint=_HINT)
    chosen = chosen_columns(table, "ratings")
    records = _records(table, chosen) if table.rows else []
    cells = defaultdict(list)
    for name, cell in (pair for r in records for rater in r.raters for pair in rater.items()):
        cells[name].append(cell)
    # A study's own file holds only its criteria, whatever they are called.
    is_own = all(record.fields.get("format") for record in records)
    is_known = is_own or ("rating" in chosen and not aspects)
    columns = list(cells) if is_known else rating_columns(cells, aspects, path)
    scale = table_options().scale
    for name in columns if not (scale or is_own) else ():
        _refuse_stray_ratings(name, _numbers(cells[name]), records)
    outside = [v for name in columns for v in _numbers(cells[name]) if not _is_within(v, scale)]
    if outside:
        listed = name_some([f"{value:g}" for value in sorted(set(outside))])
        note(
            f"{path}: took {counted(len(outside), 'value')} off data.scale for no rating: {listed}."
        )
    found: dict[tuple[str, str], Rated] = {}
    for fields, system, story, raters in records:
        rated = found.setdefault((system, story.id), Rated(system, story, []))
        # A story's cell may span the rows of its raters.
        if story.text.split() not in ([], rated.story.text.split()):
            raise StoryctlError(
                f"{fields.place}: {system} has another text for {story.id} earlier in the file.",
                hint="Give each of a system's stories its own id.",
            )
        rated.raters.extend(
            filter(None, (_values(r, columns, fields.place, scale) for r in raters))
        )
    if not (usable := [rated for rated in found.values() if rated.raters]):
        raise StoryctlError(f"{path} holds no ratings.", hint=_HINT)
    if len(usable) < len(found):
        note(f"{path}: passed over {counted(len(found) - len(usable), 'unrated story')}.")
    _warn_of_stray_systems(usable, path)
    return usable


def system_key(name: str) -> str:
    """What the spellings of one system's name have in common: `My-Model` is `my model.` too."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .,;")


def _records(table: Records, chosen: Mapping[str, tuple[str, ...]]) -> list[_Record]:
    for fields in table:
        if fields.get("format") not in (None, FORMAT):
            raise fields.fault("format", f"{FORMAT}; a later one needs a later storyctl")
    columns = find_columns(table, "ratings")
    if len(stories := Rows(table, columns, "ratings").stories()) != len(table.rows):
        raise StoryctlError(f"{table.name} has a record with several stories.", hint=_HINT)
    system = next(iter(chosen.get("system") or filter(None, map(table.key, SYSTEMS))), None)
    others = (*columns.texts, *columns.photos, columns.id, columns.album, columns.split, system)
    keys = [key for key in table.keys if key not in others and not names_an_id(key)]
    keys = [key for key in keys if plain_name(key) not in ("", "format")]
    if named := chosen.get("rating"):
        keys = [*named, *(key for key in keys if plain_name(key) in _ASPECT_COLUMNS)]
    cells = {key: table.column(key) for key in keys}
    listed = named[0] if named else table.key("ratings")
    records = []
    for row, (fields, name) in enumerate(zip(table, _systems(table, system), strict=True)):
        own = {key: column[row] for key, column in cells.items()}
        given = unpacked(own.get(listed), fields.place) if listed else None
        if isinstance(given, list | dict) or (given is not None and not named):
            parts = given if isinstance(given, list) else [given]
            raters = [part if isinstance(part, dict) else {"rating": part} for part in parts]
        else:
            raters = [own]
        records.append(_Record(fields, name, stories[row], list(map(by_aspect, raters))))
    return records


def _systems(table: Records, key: str | None) -> list[str]:
    """Each record's system, under the spelling that the file uses most."""
    if key == NONE:
        return [Path(table.name).stem] * len(table.rows)
    if key is None:
        raise StoryctlError(
            f'{table.place(0)}: "system" is missing.',
            hint=f"Name the column of systems with {flag('columns.system', 'NAME')}, or add "
            f"{flag('columns.system', 'none')} if all the stories are one system's.",
        )
    given = filled_down(table.ids(key)) if table.is_sheet else table.ids(key)
    if len(names := list(filter(None, given))) < len(given):
        raise table.fault(given.index(None), key, "a system's name")
    spellings = defaultdict(list)
    for name in names:
        spellings[system_key(name)].append(name)
    usual = {key: mode(spelt) for key, spelt in spellings.items()}
    for name in dict.fromkeys(names):
        if name != (kept := usual[system_key(name)]):
            note(f"{table.name}: took the system {name!r} to be {kept!r}.")
    return [usual[system_key(name)] for name in names]


def _warn_of_stray_systems(stories: list[Rated], path: Path) -> None:
    sizes = Counter(rated.system for rated in stories)
    for system, size in sizes.items():
        if _STRAY_RATIO * size <= max(sizes.values()):
            warn(
                f"{path}: the system {system!r} has only {counted(size, 'story')}, where another "
                f"has {max(sizes.values()):,}. If its name is misspelt, correct it."
            )


def _refuse_stray_ratings(name: str, values: list[float], records: list[_Record]) -> None:
    """Survey tools write a code such as -99 or 999 where there is no answer."""
    rest = _without_strays(values)
    if codes := [value for value in values if not min(rest) <= value <= max(rest)]:
        rows = (r for r in records for x in r.raters if _numbers([x.get(name)]) == codes[:1])
        raise StoryctlError(
            f"{next(rows).fields.place}: {name!r} is {codes[0]:g}, and the other ratings go from "
            f"{min(rest):g} to {max(rest):g}. It has {counted(len(codes), 'such value')}.",
            hint=f"State the scale. With --set data.scale={min(rest):g},{max(rest):g} such a value "
            f"is no rating, and with --set data.scale={min(values):g},{max(values):g} it is one.",
        )


def _without_strays(values: list[float]) -> list[float]:
    while strays := _far_end(values):
        values = [value for value in values if value not in strays]
    return values


def _far_end(values: list[float]) -> set[float]:
    """The few lowest or highest values, if they lie far from all the others."""
    distinct = sorted(set(values))
    for count in range(1, min(_MOST_CODES + 1, len(distinct))):
        for order in (distinct, distinct[::-1]):
            end, rest = order[:count], order[count:]
            low, high, gap = min(rest), max(rest), abs(end[-1] - rest[0])
            span, others = max(high - low, 4), sum(low <= value <= high for value in values)
            # Of two distant groups, the codes are those further from zero.
            is_far = gap > 5 * span and abs(end[-1]) > abs(rest[0])
            # On a short scale that many have used, one step that nobody took is a gap.
            least = 2 if -10 <= low < high <= 10 else span
            is_far |= gap >= least and others >= max(20, 2 * (len(values) - others))
            if max(end) < 0 <= low and high > 3 and count == 1:
                # A scale that runs below zero has no gap there, or runs as far below as above.
                is_far = (gap > 1 or high > 10) and end[0] != -high
            elif 0 <= min(end) <= max(end) <= 100:
                # Sliders may stand anywhere from 0 to 100.
                is_far &= low < high <= 10 and 2 * others > len(values)
            if is_far:
                return set(end)
    return set()


def _is_within(value: float, scale: tuple[float, float] | None) -> bool:
    return scale is None or min(scale) <= value <= max(scale)


def _values(
    cells: Mapping[str, Any], columns: Sequence[str], place: str, scale: tuple[float, float] | None
) -> dict[str, float]:
    values: dict[str, float] = {}
    for name in columns:
        if (value := cell_number(str(cells.get(name)))) is not None:
            values |= {aspect_name(name): value} if _is_within(value, scale) else {}
        elif not is_missing(cells.get(name)):
            raise Fields(dict(cells), place).fault(name, "a number, or empty for no rating")
    return values


def by_aspect(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """One rater's cells. In a long table, one names the aspect and another holds its rating."""
    plain = {plain_name(name): cell for name, cell in cells.items()}
    aspects = [plain[name] for name in _ASPECT_COLUMNS if name in plain]
    values = [plain[name] for name in _VALUE_COLUMNS if name in plain]
    if len(cells) == 2 and not values:
        values = [cell for name, cell in plain.items() if name not in _ASPECT_COLUMNS]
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
    spans = [f"{name!r} ({min(numbers[name]):g} to {max(numbers[name]):g})" for name in chosen]
    # A code for no answer says nothing of a column's scale.
    numbers = {name: _without_strays(numbers[name]) for name in chosen}
    if passed := [repr(name) for name in columns if name not in chosen + worded]:
        note(f"{path}: passed over {', '.join(passed)}, as not ratings. --aspect NAME takes one.")
    for name in chosen if len(chosen) > 1 else ():
        if doubt := _doubt(numbers[name], [numbers[other] for other in chosen if other != name]):
            raise StoryctlError(
                f"{path}: column {name!r} {doubt}, so it may not hold ratings.",
                hint="Name each column of ratings with --aspect.",
            )
    if chosen:
        note(f"{path}: the ratings are in {', '.join(spans)}.")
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
