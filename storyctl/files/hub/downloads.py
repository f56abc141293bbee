"""A switch that lets `doctor` find out what a machine without a network would have."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from storyctl.errors import StoryctlError
from storyctl.scoped import holding

_allowed = ContextVar("downloads", default=True)


def downloads_allowed(allowed: bool) -> AbstractContextManager[None]:
    return holding(_allowed, allowed)


def before_downloading(name: str) -> None:
    """Call this before a download. It raises `StoryctlError` if downloads are switched off."""
    if not _allowed.get():
        raise StoryctlError(
            f"The cache lacks {name}.",
            hint="Add --download, on a machine that has the network and shares this cache.",
        )
