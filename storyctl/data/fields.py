"""Reads typed fields from one JSON record, with errors that name the record and the key."""

import json
import math
from typing import Any

from storyctl.errors import StoryctlError

_SPLIT_SPELLINGS = {
    "training": "train",
    "dev": "val",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def canonical_split(name: str) -> str:
    """The usual name of a split, in lower case: `dev` and `Validation` both give `val`."""
    name = name.strip().lower()
    return _SPLIT_SPELLINGS.get(name, name)


def as_id(value: Any) -> str | None:
    """The value as an id, or None if it cannot be one. `1`, `1.0` and `"1"` are one id."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if type(value) is int else None


def is_null(value: Any) -> bool:
    """Data frames write an empty cell as null or NaN."""
    return value is None or (type(value) is float and math.isnan(value))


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

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self._record)

    def get(self, key: str) -> Any:
        if key in self._record:
            return self._record[key]
        return next((v for k, v in self._record.items() if k.strip().lower() == key), None)

    def id(self, key: str) -> str:
        if (value := as_id(self.get(key))) is None:
            raise self.fault(key, "a name or a whole number")
        return value

    def optional_id(self, key: str) -> str | None:
        return None if is_null(value := self.get(key)) or value == "" else self.id(key)

    def whole_number(self, key: str) -> int:
        digits = (as_id(self.get(key)) or "").removesuffix(".0")
        if not digits.isdecimal() or len(digits) > 6:
            raise self.fault(key, "a whole number from 0")
        return int(digits)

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
        return None if is_null(self.get(key)) else self.text(key).strip() or None

    def texts(self, key: str) -> list[str]:
        value = self.get(key)
        if not isinstance(value, list) or not all(isinstance(part, str) for part in value):
            raise self.fault(key, "a list of texts")
        return value

    def fault(self, key: str, expected: str) -> StoryctlError:
        value = self.get(key)
        found = "missing" if value is None else _preview(value)
        return StoryctlError(f'{self.place}: "{key}" is {found}.', hint=f"It must be {expected}.")


def _preview(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= 60 else f"{text[:57]}..."
