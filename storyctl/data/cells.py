"""A file's rows as `Records`, and what one cell holds: an id, a number, a list or a chat."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from storyctl.errors import StoryctlError

_NUMBER = re.compile(r"[-+]?([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+[Ee]\+[0-9]+")
# Data frames add `.0`, and people guard long ids from spreadsheets with `'` or `="..."`.
_GUARDED_ID = re.compile(r"""([0-9]+)[.,]0+|'([0-9]+)|="(.*)\"""")
_ASSISTANTS = ("assistant", "gpt", "model", "bot")
_LONGEST_LIST = 2**17
_OPENS_A_LIST = re.compile(
    r"""\s*(\[[\s\[]*\{?['"]|\[[0-9\s,]*\]\s*$|\(['"].*['"],.*\)\s*$|\{['"][^:]*['"]\}\s*$)"""
)
_ARRAY = re.compile(r"\s*(?:array|list)\((\[.*\])(?:,\s*dtype=[^()]*)?\)\s*", re.DOTALL)
_ELEMENT = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\b[0-9]+\b)(\s+(?=['"0-9]))?""")


class Fields:
    """One JSON record, whose fields are checked as they are read.

    Errors name its `place`, such as `stories.jsonl, line 3`.
    """

    def __init__(self, record: Any, place: str) -> None:
        if not isinstance(record, dict):
            raise StoryctlError(
                f"{place}: expected a JSON object, found {_preview(record)}.",
                hint="Correct or remove this record.",
            )
        self._record, self.place = record, place
        self._lowered: dict[str, Any] | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self._record)

    def get(self, key: str) -> Any:
        if key in self._record:
            return self._record[key]
        if self._lowered is None:
            self._lowered = {k.strip().lower(): v for k, v in reversed(self._record.items())}
        return self._lowered.get(key)

    def id(self, key: str) -> str:
        if (value := as_id(self.get(key))) is None:
            raise self.fault(key, "a name or a whole number")
        return value

    def optional_id(self, key: str) -> str | None:
        return None if is_blank(self.get(key)) else self.id(key)

    def whole_number(self, key: str) -> int:
        if (value := whole_number(self.get(key))) is None:
            raise self.fault(key, "a whole number from 0")
        return value

    def ids(self, key: str) -> list[str]:
        value = self.get(key)
        if not isinstance(value, list) or None in map(as_id, value):
            raise self.fault(key, "a list of names or whole numbers")
        return list(filter(None, map(as_id, value)))

    def text(self, key: str) -> str:
        if not isinstance(value := self.get(key), str):
            raise self.fault(key, "text")
        return value

    def optional_text(self, key: str) -> str | None:
        return None if is_blank(self.get(key)) else self.text(key).strip()

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        if not isinstance(value, list) or not all(isinstance(part, str) for part in value):
            raise self.fault(key, "a list of texts")
        return value

    def fault(self, key: str, expected: str) -> StoryctlError:
        value = self.get(key)
        found = "missing" if value is None else _preview(value)
        return StoryctlError(f'{self.place}: "{key}" is {found}.', hint=f"It must be {expected}.")


@dataclass
class Records:
    """A file's rows as dictionaries, whatever its format. Iterating gives each row's `Fields`.

    Row n stands at `unit` number `places[n]`, as in `line 3`. `has_names` is false where the file
    names no columns, so that the keys are ours. A sheet has a `header`, and `document` is the
    JSON object around the rows.
    """

    name: str
    format: str
    rows: list[dict[str, Any]]
    places: Sequence[Any]
    unit: str = "line"
    has_names: bool = True
    header: Sequence[str] = ()
    document: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for index, row in enumerate(self.rows):
            if not isinstance(row, dict):
                Fields(row, self.place(index))

    def __iter__(self) -> Iterator[Fields]:
        return (Fields(row, self.place(index)) for index, row in enumerate(self.rows))

    @property
    def is_sheet(self) -> bool:
        return bool(self.header)

    @cached_property
    def keys(self) -> list[str]:
        """The columns' names, in the file's order."""
        layouts = dict.fromkeys(map(tuple, self.rows))
        keys = list(dict.fromkeys(key for layout in layouts for key in layout))
        spelt = {plain_name(key): key for key in reversed(keys)}
        if len(layouts) == 1 or len(spelt) == len(keys) or self.is_sheet:
            return keys
        # Joined files may spell one key in two ways.
        self.rows = [{spelt[plain_name(k)]: v for k, v in row.items()} for row in self.rows]
        return [key for key in keys if spelt[plain_name(key)] == key]

    def key(self, name: str) -> str | None:
        """The column of this name as the file spells it, or a dotted path that leads to a value."""
        alike = (key for key in self.keys if plain_name(key) == plain_name(name))
        if (key := name if name in self.keys else next(alike, None)) is not None:
            return key
        is_path = "." in name and any(self._at(row, name) is not None for row in self.rows)
        return name if is_path else None

    def column(self, name: str, most: int | None = None) -> list[Any]:
        """The cells of a column, or its first `most`."""
        if (key := self.key(name) or name) in self.keys:
            return [row.get(key) for row in self.rows[:most]]
        return [self._at(row, key) for row in self.rows[:most]]

    def _at(self, value: Any, path: str) -> Any:
        """What a path such as `choices.0.text` leads to. A key in a list means each entry's."""
        if not path:
            return value
        (step, _, rest), value = path.partition("."), unpacked(value, self.name)
        if not isinstance(value, list):
            return self._at(value.get(step), rest) if isinstance(value, dict) else None
        if not re.fullmatch("-?[0-9]{1,9}", step):
            found = [self._at(entry, path) for entry in value]
            return found if any(found) else None
        return self._at(value[int(step)], rest) if -len(value) <= int(step) < len(value) else None

    def ids(self, name: str | None) -> list[str | None]:
        """A column's cells as ids, with None for the blank ones or if there is no column."""
        if name is None:
            return [None] * len(self.rows)
        ids: list[str | None] = []
        above, found = object(), None
        for index, cell in enumerate(self.column(name)):
            # Neighbours often share an id, which then is read and stored once.
            if cell != above:
                above, found = cell, as_id(self.unguarded(cell, index))
                if found is None and not is_blank(cell):
                    raise self.fault(index, name, "a name or a whole number")
            ids.append(found)
        return ids

    def unguarded(self, cell: Any, index: int) -> Any:
        """An id as it was before a spreadsheet or a data frame saved it."""
        if not (self.is_sheet and isinstance(cell, str)):
            return cell
        cell = cell.strip().lstrip("\ufeff")
        if _ROUNDED_ID.fullmatch(cell):
            raise StoryctlError(
                f"{self.place(index)}: a spreadsheet has rounded the id to {cell}.",
                hint="Import the original file with the id column as text, and save it again.",
            )
        guarded = _GUARDED_ID.fullmatch(cell)
        return guarded[guarded.lastindex or 0] if guarded else cell

    def place(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.places[index]}"

    def fault(self, index: int, name: str, expected: str) -> StoryctlError:
        return Fields({name: self.column(name)[index]}, self.place(index)).fault(name, expected)


def plain_name(key: str) -> str:
    """A key without case or punctuation, so that `Story ID`, `story_id` and `storyId` are equal."""
    return re.sub(r"[\W_]+", "", key.casefold())


def as_id(value: Any) -> str | None:
    """The value as an id, or None if it cannot be one. `1`, `1.0` and `"1"` are one id."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if type(value) is int else None


def is_blank(value: Any) -> bool:
    """Whether a cell is empty. Data frames write null or NaN, and Visual Writing Prompts `{}`."""
    if isinstance(value, str):
        return value.strip() in ("", "{}")
    return value is None or (type(value) is float and math.isnan(value))


def filled_down(cells: Iterable[Any]) -> list[Any]:
    """The cells with each blank one repeating the one above it, as merged cells do."""
    return list(accumulate(cells, lambda above, cell: cell or above))


def cell_number(cell: str) -> float | None:
    """A number as a spreadsheet writes it, with a decimal point or a decimal comma."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-").replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def whole_number(value: Any) -> int | None:
    if type(value) is int:
        return value if value >= 0 else None
    number = cell_number(str(value))
    return int(number) if number is not None and number >= 0 and number % 1 == 0 else None


def is_chat(value: Any) -> bool:
    """Whether this is a list of chat turns, as TRL (`role`) or LLaVA (`from`) keeps them."""
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in value)


def chat_answer(turns: list[dict[str, Any]]) -> str | None:
    """The text of the assistant's last turn, if it has one."""
    own = [t for t in turns if str(t.get("role", t.get("from"))).lower() in _ASSISTANTS]
    texts = [part.get("text") for turn in own[-1:] for part in _parts_of(turn)]
    return " ".join(text for text in texts if isinstance(text, str)) if own else None


def chat_photos(turns: list[dict[str, Any]]) -> list[Any]:
    """The photos that the turns themselves name."""
    parts = (part for turn in turns for part in _parts_of(turn))
    named = (part.get(key) for part in parts for key in ("image", "image_url", "url", "path"))
    return [name for name in named if name]


def _parts_of(turn: dict[str, Any]) -> list[dict[str, Any]]:
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else {"text": part} for part in parts]


def unpacked(value: Any, place: str) -> Any:
    """The list that JSON, pandas or NumPy wrote into a text, or else the value as it is."""
    if not isinstance(value, str) or len(value) > _LONGEST_LIST:
        return list(value) if isinstance(value, tuple) else value
    if value.startswith('{"'):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    if array := _ARRAY.fullmatch(value):
        value = array[1]
    if not _OPENS_A_LIST.match(value):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value, strict=False)
    # NumPy leaves out the commas, and Python would then join the texts into one.
    literal = _ELEMENT.sub(lambda part: part[1] + "," * bool(part[2]), value.strip())
    literal = literal.replace("\xa0", " ")
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        # A set is read as a list, which keeps its order.
        return list(ast.literal_eval(f"[{literal[1:-1]}]" if literal[0] == "{" else literal))
    # Prose may open so too, as in `["Go!"] he said.`
    if re.search(r"[\])]\s*[^\s\]),'\"]", value) and not value.rstrip().endswith(("]", ")")):
        return value
    raise StoryctlError(
        f"{place}: a cell opens a list that cannot be read: {value.strip()[:40]}...",
        hint='Write it as ["first", "second"]. If it is cut short, save the table again.',
    )


def _preview(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= 60 else f"{text[:57]}..."
