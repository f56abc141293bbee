"""Telling whether a photo file is still the one that was encoded, without reading it whole."""

import hashlib
from pathlib import Path
from typing import NamedTuple

_SAMPLE_BYTES = 16384


class Stamp(NamedTuple):
    """A file's size, its time of modification and a hash of samples of its content."""

    size: int
    modified: int
    digest: str

    def matches(self, path: Path) -> bool:
        """Whether the file is still the one that was stamped.

        Copying a dataset changes every time of modification, so the content decides.
        """
        status = path.stat()
        if status.st_size != self.size:
            return False
        return status.st_mtime_ns == self.modified or _digest(path, self.size) == self.digest


def stamp_of(path: Path | None) -> Stamp | None:
    """A stamp that tells later whether the file has changed, or None if there is no file."""
    if path is None or not path.is_file():
        return None
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, _digest(path, status.st_size))


def stamp_of_text(text: str | None) -> Stamp:
    content = (text or "").encode(errors="replace")
    return Stamp(len(content), 0, hashlib.sha256(content).hexdigest()[:16])


def _digest(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for offset in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]
