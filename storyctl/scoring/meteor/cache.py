"""Checksummed files that are built once and then memory-mapped."""

import mmap
import zlib
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.files.cache import cache_folder
from storyctl.reporting import warn

_CHECKSUM_BYTES = 4


def read_cached(name: str) -> memoryview | None:
    """What `write_cached` stored under `name`, unless it is missing or damaged."""
    path = _path(name)
    try:
        with path.open("rb") as file:
            stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError:
        return None
    except ValueError:  # An empty file cannot be mapped.
        stored = memoryview(b"")
    content = stored[:-_CHECKSUM_BYTES]
    # Compiled code trusts these bytes, so every one of them is checked.
    if content and stored[-_CHECKSUM_BYTES:] == _checksum(content):
        return content
    warn(f"{path} is damaged, so it is being rebuilt.")
    return None


def write_cached(name: str, content: memoryview) -> None:
    """Store `content` if the folder allows. Of jobs that race, any may win."""
    try:
        with atomic_path(_path(name)) as temporary, temporary.open("wb") as file:
            file.write(content)
            file.write(_checksum(content))
    except (StoryctlError, OSError):
        warn(
            f"Cannot write {_path(name)}, so every run will rebuild it. "
            "Set STORYCTL_CACHE to a writable folder."
        )


def _path(name: str) -> Path:
    return cache_folder() / "meteor" / name


def _checksum(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")
