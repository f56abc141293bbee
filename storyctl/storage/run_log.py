"""A run's `log.jsonl`, with one event a line after a first that names the format."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from storyctl.errors import counted
from storyctl.files.atomic import cannot_write
from storyctl.processes import main_only
from storyctl.reporting import warn

_HEADER = {"format": "storyctl-log", "version": 1}
_NOT_MEASURES = frozenset({"step", "epoch", "rate", "time"})
_TAIL_BYTES = 16384

Event = dict[str, Any]
Listener = Callable[[Event], None]


class RunLog:
    """A run's log of events, which can be added to, read and rewound.

    `listener` hears of each event once it is written.
    """

    def __init__(self, path: Path, listener: Listener | None = None) -> None:
        self._path, self._listener = path, listener

    @property
    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @main_only
    def rewind(self, size: int) -> None:
        """Forget what was logged after a checkpoint, since resuming logs it again.

        A line that a crash has torn goes too, or the next event would be joined to it.
        """
        if self.size:
            with self._path.open("r+b") as file:
                file.truncate(file.read(size).rfind(b"\n") + 1)

    def events(self) -> list[Event]:
        """Those that can be read: a damaged line is no reason to lose a run."""
        lines = self._path.read_bytes().splitlines() if self.size else []
        entries = [_parsed(line) for line in lines if line.strip()]
        events = list(filter(_is_event, entries))
        if damaged := len(entries) - len(events) - entries.count(_HEADER):
            warn(f"{self._path} has {counted(damaged, 'damaged line')}, which the curves lack.")
        return events

    def last_event(self) -> Event | None:
        """The latest that can be read, found without reading the whole log."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, self.size - _TAIL_BYTES))
            return next(filter(_is_event, map(_parsed, reversed(file.readlines()))), None)
        return None

    @main_only
    def add(self, **event: Any) -> None:
        events = [event] if self.size else [_HEADER, event]
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write("".join(f"{json.dumps(entry)}\n" for entry in events))
        except OSError as error:
            raise cannot_write(self._path, error) from error
        if self._listener:
            self._listener(event)


def measures_of(event: Event) -> dict[str, float]:
    """The numbers that an event reports about the model."""
    return {
        name: value
        for name, value in event.items()
        if name not in _NOT_MEASURES and isinstance(value, int | float)
    }


def _is_event(entry: Event) -> bool:
    return entry.keys() >= {"event", "stage", "step"}


def _parsed(line: bytes) -> Event:
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}
