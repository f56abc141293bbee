"""A file of stories with people's ratings of them: JSON, JSON Lines, or a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, mode
from typing import Any, NamedTuple

from storyctl.data.cells import unpacked
from storyctl.data.columns import find_columns, names_an_id, plain_name
from storyctl.data.csv_tables import cell_number
from storyctl.data.detect import layout_of
from storyctl.data.documents import TextLines, read_document
from storyctl.data.fields import Fields
from storyctl.data.layouts import Record
from storyctl.data.records import stories_from_records
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story
from storyctl.reporting import note, warn
from storyctl.study.rating_columns import aspect_name, by_aspect, is_missing, rating_columns

FORMAT = "storyctl-ratings-1"
_SYSTEM_COLUMNS = ("system", "systemname", "systemid", "model", "modelname", "method")
_STRAY_RATIO = 4
_HINT = 'Give each record a "system", an "id", its "story" and a "rating".'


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
    records = [_record(place, record) for place, record in _records(path)]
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


def _records(path: Path) -> list[Record]:
    if isinstance(document := read_document(path), TextLines):
        raise StoryctlError(f"{path} is not JSON, or a table with a header.", hint=_HINT)
    return layout_of(document, path, "predictions").records


def _record(place: str, record: Any) -> _Record:
    fields = Fields(record, place)
    if fields.get("format") not in (None, FORMAT):
        raise fields.fault("format", f"{FORMAT}; a later one needs a later storyctl")
    try:
        columns = find_columns(tuple(record), "predictions")
    except ValueError as error:
        raise StoryctlError(f"{place}: {error}.", hint=_HINT) from None
    stories = stories_from_records([(place, record)], "predictions")
    if len(stories) != 1:
        raise fields.fault(columns.texts[0], "one story")
    if (given := unpacked(fields.get("ratings"), place)) is not None:
        listed = given if isinstance(given, list) else [given]
        raters = [rater if isinstance(rater, dict) else {"rating": rater} for rater in listed]
        return _Record(fields, stories[0], list(map(by_aspect, raters)))
    further = {
        name: cell
        for name, cell in record.items()
        if name not in (*columns.texts, columns.photos, columns.split, _system_column(fields))
        and plain_name(name) not in ("", "format")
        and not names_an_id(name)
    }
    return _Record(fields, stories[0], [by_aspect(further)])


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
