"""The user's word on how to read tables: `data.columns`, `data.system` and `data.scale`."""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from storyctl.config import Config, Source, flattened
from storyctl.data.cells import Records
from storyctl.errors import StoryctlError, name_some
from storyctl.options import Options, parse_options
from storyctl.reporting import holding

NONE, ROW = "\0none", "\0row"
"""What `none` and `row` stand for, in a table that has no column of that name."""
FOLDER = "folder"
"""The folder of each row's first photo, in a table that has no column of that name."""

DATASET_PARTS = ("id", "text", "photos", "album", "split", "position", "writer")
_OTHER_PARTS = ("prediction", "reference", "system", "source", "rating", "chosen", "rejected")
_TABLES = ("predictions", "references", "ratings", "pairs", "quoted")


def _by_part(columns: Any) -> Any:
    """Each `PART` or `TABLE.PART` with its columns' names, separated by commas."""
    if not isinstance(columns, dict):
        return columns
    found, parts = {}, (*DATASET_PARTS, *_OTHER_PARTS)
    for key, names in flattened(columns):
        table, _, part = key.rpartition(".")
        if part not in parts or table not in ("", *_TABLES):
            raise ValueError(f"{key} is none of the parts {', '.join(parts)}")
        found[key] = ",".join(map(str, names if isinstance(names, list) else [names]))
    return found


class TableOptions(Options):
    """The `data` settings for any table."""

    columns: Annotated[dict[str, str], BeforeValidator(_by_part)] = {}  # noqa: RUF012
    """The column of each part of a story, as in `data.columns.text=caption`."""
    system: Annotated[str, BeforeValidator(str)] | None = None
    """The system to score, in a table that holds several systems' predictions."""
    scale: (
        Annotated[
            tuple[float, float],
            BeforeValidator(lambda ends: ends.split(",") if isinstance(ends, str) else ends),
        ]
        | None
    ) = None
    """The lowest and the highest rating. A value outside them counts as no rating."""


@dataclass
class _Choices:
    """One command's options, the typed names that no table has had yet, and the columns seen."""

    options: TableOptions
    unfound: dict[tuple[str, str], None] = field(default_factory=dict)
    seen: dict[str, None] = field(default_factory=dict)


_current: ContextVar[_Choices | None] = ContextVar("table_choices", default=None)


def reading_tables_by(config: Config) -> AbstractContextManager[None]:
    """Apply these settings to every table that the block reads."""
    given = {k: v for k, v in config.section("data").items() if k in TableOptions.model_fields}
    options = parse_options(TableOptions, given, section="data")
    # A file of settings serves many commands, so its names need not be in this command's tables.
    typed = [
        k for k in options.columns if config.source_of(f"data.columns.{k}") is Source.COMMAND_LINE
    ]
    unfound = dict.fromkeys((k, name) for k in typed for name in options.columns[k].split(","))
    return holding(_current, _Choices(options, unfound))


def taking_system(name: str) -> AbstractContextManager[None]:
    """Read tables as now, but take this system's rows where they hold several systems'."""
    choices = _current.get() or _Choices(TableOptions())
    options = choices.options.model_copy(update={"system": name})
    return holding(_current, replace(choices, options=options))


def table_options() -> TableOptions:
    return choices.options if (choices := _current.get()) else TableOptions()


def chosen_columns(
    records: Records, table: str, named: Mapping[str, str] | None = None
) -> dict[str, tuple[str, ...]]:
    """The keys that the user chose for each part of this `table`.

    A command's tables may differ, so each takes those of the command's names that it has. Names in
    `named`, or under `TABLE.PART`, are for this table alone and must be in it.
    """
    choices = _current.get() or _Choices(TableOptions())
    choices.seen |= dict.fromkeys(records.keys)
    settings = sorted(choices.options.columns.items(), key=lambda setting: "." in setting[0])
    wanted = [(key, typed, "." in key) for key, typed in settings]
    chosen = {}
    for key, typed, is_needed in wanted + [(*pair, True) for pair in (named or {}).items()]:
        scope, _, part = key.rpartition(".")
        if not typed or scope not in ("", table):
            continue
        keys = []
        for name in [typed] if typed in records.keys else typed.split(","):
            if (found := records.key(name)) is None:
                implied = {FOLDER: FOLDER} if part in ("album", "id") else {}
                found = ({"none": NONE, "row": ROW} | implied).get(name.lower())
            if found is None and is_needed:
                known = name_some([repr(key) for key in records.keys], most=8)
                raise StoryctlError(
                    f"{records.name}: there is no column {name!r} among {known}.",
                    hint=f"Correct data.columns.{key}.",
                )
            if found is not None:
                keys.append(found)
                for piece in name.split(","):
                    choices.unfound.pop((key, piece), None)
        if keys:
            chosen[part] = tuple(keys)
    return chosen


def missing_column() -> str:
    """A sentence on the first name from the command line that no table has had so far, if any."""
    if not (choices := _current.get()) or not (choices.unfound and choices.seen):
        return ""
    key, name = next(iter(choices.unfound))
    known = name_some([repr(key) for key in choices.seen], most=12)
    return f" data.columns.{key} names {name!r}, and there is no such column among {known}."


def require_chosen_columns() -> None:
    """Refuse a name that none of the command's tables has, once they have all been read."""
    if problem := missing_column():
        raise StoryctlError(problem.strip(), hint="Correct the name, or leave the setting out.")


def flag(setting: str, value: str) -> str:
    """The flag that gives a `data` setting this value, as a shell takes it."""
    typed = json.dumps(value, ensure_ascii=False)
    # The shell takes one pair of quotes off, and what is left must still be read as text.
    is_plain = value[:1].isalpha() and not set(value) & set('$`!\\"')
    return f"--set data.{setting}={typed if is_plain else shlex.quote(typed)}"


def flag_lines(part: str, names: Iterable[str]) -> str:
    return "\n".join(f"  {flag(f'columns.{part}', name)}" for name in list(names)[:8])
