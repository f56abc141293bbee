"""A run's `log.jsonl`: one event a line, after a first line that names the format."""

import json
import os
from pathlib import Path
from typing import Any

from storyctl.files.atomic import cannot_write
from storyctl.processes import main_only

_HEADER = {"format": "storyctl-log", "version": 1}


class RunLog:
    """A run's log of events, which can be added to, read and rewound."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @main_only
    def rewind(self, size: int) -> None:
        """Forget what was logged after a checkpoint, since resuming logs it again."""
        if self.size > size:
            os.truncate(self._path, size)

    def events(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._path.read_text("utf-8").splitlines()[1:]]

    @main_only
    def add(self, **event: Any) -> None:
        events = [event] if self.size else [_HEADER, event]
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write("".join(f"{json.dumps(entry)}\n" for entry in events))
        except OSError as error:
            raise cannot_write(self._path, error) from error
