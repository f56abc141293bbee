"""The exceptions that users see, and the wording that their messages share."""

from collections.abc import Collection
from itertools import islice


class StoryctlError(Exception):
    """A problem that the user can fix. `hint` says how."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class BadPhotoError(StoryctlError):
    """The error for one photo that cannot be used.

    The message is the reason alone: the core adds the name.
    """


def name_some(names: Collection[object], *, most: int = 5) -> str:
    """List the first few names and count the rest: `a, b, c and 7 more`."""
    shown = ", ".join(str(name) for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, as in `1 photo` or `2,000 photos`."""
    if count == 1:
        return f"1 {noun}"
    regular = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{count:,} {plural or regular}"


def first_line(error: BaseException) -> str:
    """Shorten a library's exception to something that fits in a message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
