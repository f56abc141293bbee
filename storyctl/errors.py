"""The exceptions that users see, and the wording that their messages share."""

import re
from collections.abc import Collection
from itertools import islice

INSTALL_HINT = "Run `pip install .` in storyctl's folder, which adds all the packages that it uses."
_PACKAGE_OF = {"PIL": "pillow", "ot": "pot", "google": "protobuf"}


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


def missing_package(error: BaseException | None) -> StoryctlError | None:
    """The error to show if `error`, or what caused it, is the lack of a dependency."""
    if error is None:
        return None
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = _PACKAGE_OF.get(error.name, error.name.replace("_", "-"))
        if package in _required():
            return StoryctlError(
                f"This needs the package {package}, which is not installed.",
                hint=f"{INSTALL_HINT} `pip install {package}` adds this one alone.",
            )
    return missing_package(error.__cause__)


def _required() -> set[str]:
    from importlib.metadata import PackageNotFoundError, requires

    try:
        lines = requires("storyctl") or []
    except PackageNotFoundError:
        return set()
    return {re.split(r"[^\w-]", line)[0] for line in lines if "extra" not in line}
