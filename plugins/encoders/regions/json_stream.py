"""JSON that may be too large to hold, read a value at a time."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import ijson

from storyctl.api import StoryctlError
from storyctl.errors import first_line
from storyctl.files.text import cannot_read


class JsonStream:
    """A JSON file that is read a value at a time.

    Each method starts again from the top of the file.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._encoding = file, json.detect_encoding(file.read(4))

    def first_key(self) -> str | None:
        events = ijson.basic_parse(self._rewound())
        return (next(events)[0] == "start_map" and next(events)[1]) or None

    def items(self, prefix: str) -> Iterator[Any]:
        """The values at a path such as `results.item`."""
        return iter(ijson.items(self._rewound(), prefix, use_float=True))

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return iter(ijson.kvitems(self._rewound(), "", use_float=True))

    def _rewound(self) -> "_Utf8":
        self._file.seek(0)
        return _Utf8(self._file, self._encoding)


class _Utf8:
    def __init__(self, file: BinaryIO, encoding: str) -> None:
        self._reader = codecs.getreader(encoding)(file)

    def read(self, size: int) -> bytes:
        return self._reader.read(size).encode()


@contextmanager
def streamed_json(path: Path) -> Iterator[JsonStream]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise cannot_read(path, error) from None
    with file:
        try:
            yield JsonStream(file)
        except (ijson.JSONError, UnicodeError) as error:
            raise StoryctlError(
                f"{path}, before byte {file.tell():,}: not valid JSON ({first_line(error)}).",
                hint="Save it as UTF-8, or copy it again if it was cut short.",
            ) from None
