"""The journal of work that was paid for, which lets a repeated command skip it."""

import hashlib
import json
import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from storyctl.files.atomic import cannot_write
from storyctl.files.photos import is_recoloured
from storyctl.files.stamps import stamp_of
from storyctl.records import Photo
from storyctl.reporting import holding

_HEADER = {"format": "storyctl-journal", "version": 1}


class Journal:
    """JSON values by key, each appended to a file as soon as it is known. Threads may share it.

    A key is any JSON value, and should hold all that decides its result. A line that a crash tore
    is passed over. Without a `path`, nothing is kept.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path, self._lock = path, threading.Lock()
        self._values: dict[str, Any] = {}
        for line in path.read_bytes().splitlines() if path and path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if all(entry[name] == value for name, value in _HEADER.items()):
                    self._values[entry["key"]] = entry["value"]

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Any) -> Any:
        """The value that was put under `key`, or None."""
        return self._values.get(digest_of(key)) if self._values else None

    def put(self, key: Any, value: Any) -> None:
        if self.path is None:
            return
        digest = digest_of(key)
        # Beginning with the line break closes whatever a killed writer left open.
        line = "\n" + json.dumps(_HEADER | {"key": digest, "value": value})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self.path.open("ab", buffering=0) as file:
                file.write(line.encode())
                os.fsync(file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._values[digest] = value


def digest_of(key: Any) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()[:32]


def photo_keys(photos: Sequence[Photo]) -> list[Any]:
    """A part of a journal's key that changes when a photo or its description does."""
    stamps = (stamp_of(photo.path) for photo in photos)
    return [
        [photo.id, photo.description, stamp and [stamp.size, stamp.digest]]
        # The first releases showed models such photos in the wrong colours.
        + (["srgb"] if is_recoloured(photo.path) else [])
        for photo, stamp in zip(photos, stamps, strict=True)
    ]


_NO_JOURNAL = Journal()
_current = ContextVar("journal", default=_NO_JOURNAL)


def current_journal() -> Journal:
    """The running command's journal. A generator that pays for each call can keep its own there."""
    return _current.get()


def keeping(journal: Journal) -> AbstractContextManager[None]:
    return holding(_current, journal)
