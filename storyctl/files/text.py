"""Text, JSON and JSON Lines as editors save them, within limits of size and memory.

Faults are named by file and line.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from storyctl.errors import StoryctlError
from storyctl.reporting import holding, warn

MAX_FILE_BYTES = 2**30
MAX_NESTING = 100

# In order of preference. `utf_16` and `utf_32` are the forms with a byte-order mark.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le"]
# High enough for odd prose, and low enough to reject the zero bytes of misread UTF-16.
_MOST_MESS = 2.0

_listeners: ContextVar[tuple[list[Path], ...]] = ContextVar("listeners", default=())


@contextmanager
def listing_reads() -> Iterator[list[Path]]:
    """List the files that the block reads, so that no output replaces one."""
    files: list[Path] = []
    with holding(_listeners, (*_listeners.get(), files)):
        yield files


def record_read(path: Path) -> None:
    for files in _listeners.get():
        files.append(path)


def start_of(path: Path, count: int) -> bytes:
    """A file's first bytes. A pipe can be read only once, so it gives none."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise cannot_read(path, error) from None


def read_text(path: Path) -> str:
    """Read a file in UTF-8, UTF-16 or UTF-32, or else, with a warning, in Windows-1252."""
    from charset_normalizer import from_bytes

    readings = from_bytes(
        read_bytes(path), cp_isolation=_ENCODINGS, threshold=_MOST_MESS, preemptive_behaviour=False
    )
    # The library's own ranking takes some of VIST's valid UTF-8 for Windows-1252.
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if text is None:
        raise StoryctlError(f"{path} is not readable text.", hint="Save the file as UTF-8.")
    if text.encoding == "cp1252":
        warn(f"{path} is not UTF-8, so it is read as Windows-1252.")
    return str(text)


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
    """Read the value of a JSON file, in any encoding that `read_text` takes."""
    return parse_json(read_text(path), path)


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield the number and value of each line of a JSON Lines file that is not blank."""
    return parse_json_lines(read_text(path), path)


def parse_json_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and value, passing over blank lines."""
    # Joining files leaves each one's byte-order mark at the start of a line.
    lines = enumerate((line.lstrip("\ufeff").strip() for line in split_lines(text)), start=1)
    return ((number, parse_json(line, path, line=number)) for number, line in lines if line)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is not str and isinstance(child, (dict, list))
        ]
    return bool(level)


def _too_deep(place: str) -> StoryctlError:
    return StoryctlError(
        f"{place}: JSON nested deeper than the limit of {MAX_NESTING} levels.",
        hint="Check that this is the file you meant.",
    )


def read_bytes(path: Path) -> bytes:
    record_read(path)
    try:
        if (size := path.stat().st_size) <= MAX_FILE_BYTES:
            # The bytes, their text, and what is parsed from that.
            require_memory(path, 3 * size)
            with path.open("rb") as file:
                # A pipe reports no size, so its reading is bounded too.
                data = file.read() if path.is_file() else file.read(MAX_FILE_BYTES + 1)
            if len(data) <= MAX_FILE_BYTES:
                return data
    except OSError as error:
        raise cannot_read(path, error) from None
    raise too_large(path)


def too_large(path: Path) -> StoryctlError:
    return StoryctlError(
        f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB.",
        hint="Check that this is the file you meant, or split it.",
    )


def cannot_read(path: Path, error: OSError) -> StoryctlError:
    """The error to raise when reading `path` has failed."""
    return StoryctlError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.")


# Those of cgroup v2 and v1.
_JOB_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@contextmanager
def within_memory(path: object) -> Iterator[None]:
    """Refuse a file by name if the block runs out of memory on it."""
    try:
        yield
    except MemoryError:
        raise _too_little(path) from None


def job_limits() -> list[int]:
    """The caps, in bytes, that a container puts on this process's memory."""
    caps = []
    for file in _JOB_LIMITS:
        with suppress(OSError, ValueError):
            caps.append(int(Path(file).read_text()))
    return caps


def require_memory(path: object, least: int) -> None:
    """Refuse at once what needs more bytes than the cap. A container would kill the process."""
    caps = job_limits()
    if sys.platform != "win32":
        import resource

        caps += [resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if any(0 < cap < least for cap in caps):
        raise _too_little(path)


def _too_little(path: object) -> StoryctlError:
    return StoryctlError(
        f"There is too little memory to read {path}.",
        hint="Allow the command more memory, or split the file.",
    )
