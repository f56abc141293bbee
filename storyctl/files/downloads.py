"""A switch that lets `doctor` find out what a machine without a network would have."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from storyctl.errors import StoryctlError

_allowed = ContextVar("downloads", default=True)


@contextmanager
def downloads_allowed(allowed: bool) -> Iterator[None]:
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def before_downloading(name: str) -> None:
    if not _allowed.get():
        raise StoryctlError(
            f"The cache lacks {name}.",
            hint="Add --download, on a machine that has the network and shares this cache.",
        )
