"""Text, JSON and JSON Lines as editors save them, with faults named by file and line."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.reporting import warn

MAX_FILE_BYTES = 2**30
MAX_NESTING = 100

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a mark, or else Windows-1252."""
    data = _read_bytes(path)
    encoding = unicode_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if encoding == "utf-8-sig" and (text := _as_windows_text(data)) is not None:
        warn(f"{path} is not UTF-8 (see line {line}), so it is read as Windows-1252.")
        return text
    raise StoryctlError(
        f"{path}, line {line}: this is not readable text.", hint="Save the file as UTF-8."
    )


def split_lines(text: str) -> list[str]:
    """Split at LF, CRLF and CR only: `str.splitlines` also cuts texts at U+2028 and its kin."""
    return re.split(r"\r\n|\n|\r", text) if "\r" in text else text.split("\n")


def parse_json(
    text: str,
    path: Path,
    *,
    line: int | None = None,
    object_pairs_hook: Callable[[list[tuple[str, Any]]], Any] | None = None,
) -> Any:
    """Parse a whole file's text, or the single line numbered `line`."""
    place = f"{path}, line {line}" if line else str(path)
    try:
        value = json.loads(text, strict=False, object_pairs_hook=object_pairs_hook)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise StoryctlError(f"{path} is empty.", hint="Check how it was saved.") from None
        raise StoryctlError(
            f"{path}, line {line or error.lineno}, column {error.colno}: "
            f"not valid JSON ({error.msg.removesuffix(' at').lower()}).",
            hint="Correct the file there; if that is its end, it may have been cut short.",
        ) from None
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError:
        raise StoryctlError(
            f"{place}: a number has thousands of digits.", hint="Put it in quotes."
        ) from None
    if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(value):
        raise _too_deep(place)
    return value


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    return parse_json_lines(read_text(path), path)


def parse_json_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and value, passing over blank lines."""
    for number, line in enumerate(split_lines(text), start=1):
        # Joining files leaves each one's byte-order mark at the start of a line.
        if content := line.lstrip("\ufeff").strip():
            yield number, parse_json(content, path, line=number)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)


def _too_deep(place: str) -> StoryctlError:
    return StoryctlError(
        f"{place}: JSON nested deeper than the limit of {MAX_NESTING} levels.",
        hint="Check that this is the file you meant.",
    )


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_FILE_BYTES:
            with path.open("rb") as file:
                # A pipe reports no size, so its reading is bounded too.
                data = file.read() if path.is_file() else file.read(MAX_FILE_BYTES + 1)
            if len(data) <= MAX_FILE_BYTES:
                return data
    except OSError as error:
        raise cannot_read(path, error) from None
    raise StoryctlError(
        f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB.",
        hint="Check that this is the file you meant, or split it.",
    )


def cannot_read(path: Path, error: OSError) -> StoryctlError:
    return StoryctlError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.")


def unicode_encoding(data: bytes) -> str:
    """The encoding that a file's first four bytes point to."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 4 and data[0] and data[2] and not data[1] and not data[3]:
        return "utf-16-le"
    if len(data) >= 4 and data[1] and data[3] and not data[0] and not data[2]:
        return "utf-16-be"
    return "utf-8-sig"


def _as_windows_text(data: bytes) -> str | None:
    # Any sound multi-byte character means damaged UTF-8, which must not be read as another thing.
    if b"\0" in data or not data.decode("utf-8", "ignore").isascii():
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None
