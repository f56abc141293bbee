"""DenseCap's `results.json`, and the paragraph authors' map from photo ids to phrases.

Either may be gigabytes, so it is read as a stream into a temporary database.
"""

import codecs
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, NamedTuple

import ijson
import numpy as np
from numpy.typing import NDArray

from storyctl.api import BadPhotoError, Fields, Photo, StoryctlError
from storyctl.errors import first_line
from storyctl.files.text import cannot_read
from storyctl_plugins.encoders.region_arrays import photo_key

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LONGER_SIDE = 720
"""DenseCap's boxes are in pixels of the photo resized to this."""

_HINT = "Name DenseCap's results.json, or a JSON object from photo ids to lists of phrases."


class Described(NamedTuple):
    """The phrases that DenseCap gave one photo, and their boxes.

    `boxes` are as in the stream of that name, and None where the file has none.
    """

    phrases: list[str]
    boxes: NDArray[np.float32] | None

    def nearest(self, boxes: NDArray[np.float32]) -> list[str]:
        """For each of `boxes`, the phrase whose box overlaps it most. Without boxes, by rank."""
        if self.boxes is None or not self.phrases:
            return self.phrases[: len(boxes)]
        ours, theirs = boxes[:, None], self.boxes[None]
        starts = np.maximum(ours[..., :2], theirs[..., :2])
        shared = (np.minimum(ours[..., 2:], theirs[..., 2:]) - starts).clip(0).prod(axis=2)
        areas = sum((side[..., 2:] - side[..., :2]).prod(axis=2) for side in (ours, theirs))
        return [self.phrases[i] for i in (shared / (areas - shared).clip(1e-9)).argmax(axis=1)]


def corners(boxes: NDArray[Any], longer_side: float) -> NDArray[np.float32]:
    """DenseCap's x, y, width and height, as the stream `boxes` has them."""
    return (np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) / longer_side).astype(np.float32)


class DenseCapPhrases:
    """A file of DenseCap's phrases, indexed by photo in a temporary database."""

    def __init__(self, path: Path, longer_side: int = LONGER_SIDE) -> None:
        self.path, self._longer_side, self._lock = path, longer_side, Lock()
        self._table = sqlite3.connect("", check_same_thread=False)
        self._table.execute("CREATE TABLE photos (key TEXT PRIMARY KEY, phrases TEXT, boxes BLOB)")
        digest, count = hashlib.sha256(), 0
        for count, (name, phrases, boxes) in enumerate(self._entries(), start=1):
            row = ascii(photo_key(name)), json.dumps(phrases), boxes
            digest.update(json.dumps(row[:2]).encode())
            try:
                self._table.execute("INSERT INTO photos VALUES (?, ?, ?)", row)
            except sqlite3.IntegrityError:
                raise StoryctlError(
                    f"{path}, entry {count:,}: {name} is listed twice.", hint="Keep one of the two."
                ) from None
            except sqlite3.Error as error:
                raise OSError(
                    f"Cannot index {path} in a temporary file: {first_line(error)}"
                ) from None
        if not count:
            raise StoryctlError(f"{path} holds no phrases.", hint=_HINT)
        self.digest = digest.hexdigest()[:16]

    def __del__(self) -> None:
        self._table.close()

    def of(self, photo: Photo) -> Described:
        query = "SELECT phrases, boxes FROM photos WHERE key = ?"
        with self._lock:
            found = self._table.execute(query, [ascii(photo_key(photo.id))]).fetchone()
        if found is None:
            raise BadPhotoError(f"it has no phrases in {self.path}")
        boxes = None if found[1] is None else np.frombuffer(found[1], np.float32).reshape(-1, 4)
        return Described(json.loads(found[0]), boxes)

    def _entries(self) -> Iterator[tuple[str, list[str], bytes | None]]:
        with streamed_json(self.path) as document:
            if document.first_key() in ("opt", "results"):
                for number, record in enumerate(document.items("results.item"), start=1):
                    fields = Fields(record, f"{self.path}, result {number:,}")
                    # Lua writes an empty list as an empty object.
                    phrases = [] if fields.get("captions") == {} else fields.texts("captions")
                    yield fields.id("img_name"), phrases, self._boxes(fields, len(phrases))
                return
            for name, phrases in document.pairs():
                fields = Fields({"phrases": phrases}, f"{self.path}, id {name}")
                yield name, fields.texts("phrases"), None

    def _boxes(self, fields: Fields, count: int) -> bytes:
        try:
            boxes = np.array(fields.get("boxes") or [], np.float32).reshape(count, 4)
        except (ValueError, TypeError):
            boxes = np.array(np.nan)
        if not np.isfinite(boxes).all():
            raise fields.fault("boxes", "four numbers for each caption")
        return corners(boxes, self._longer_side).tobytes()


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
