"""Refuses a file that cannot fit in the memory that this process is allowed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storyctl.errors import StoryctlError

_JOB_LIMIT = Path("/sys/fs/cgroup/memory.max")


@contextmanager
def within_memory(path: object) -> Iterator[None]:
    """Refuse a file by name if the block runs out of memory on it."""
    try:
        yield
    except MemoryError:
        raise _too_little(path) from None


def require_memory(path: object, least: int) -> None:
    """Refuse at once what needs more bytes than the cap. A container would kill the process."""
    caps = []
    with suppress(OSError, ValueError):
        caps.append(int(_JOB_LIMIT.read_text()))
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
