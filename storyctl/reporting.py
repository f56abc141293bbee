"""Notes, warnings, tallies and progress from library code, which never prints.

The CLI installs a reporter that draws on stderr. Without one, messages go to the `storyctl`
logger and progress is dropped.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from storyctl.errors import counted
from storyctl.workspace import unresolve

Value = TypeVar("Value")

_logger = logging.getLogger("storyctl")
_counts: ContextVar[Counter[tuple[str, str, str]] | None] = ContextVar("tallies", default=None)


class Task:
    """A piece of long work."""

    def advance(self, amount: int = 1, *, status: str | None = None) -> None:
        """Count `amount` more as done, and replace the text beside the bar with `status`."""


class Reporter:
    """The receiver of notes, warnings and progress. This one logs messages and drops progress."""

    def note(self, message: str) -> None:
        _logger.info(message)

    def warn(self, message: str) -> None:
        _logger.warning(message)

    def progress(
        self, description: str, total: int | None, done: int
    ) -> AbstractContextManager[Task]:
        return nullcontext(Task())


class _Silent(Reporter):
    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


_LOGGING = Reporter()
_current: ContextVar[Reporter] = ContextVar("reporter", default=_LOGGING)


def reporting_to(reporter: Reporter) -> AbstractContextManager[None]:
    return holding(_current, reporter)


def quietly() -> AbstractContextManager[None]:
    """Drop the messages of work that is repeated many times over."""
    return reporting_to(_Silent())


def note(message: str) -> None:
    """Tell the user of an inferred choice or a step taken."""
    _current.get().note(unresolve(message))


def warn(message: str) -> None:
    """Tell the user of something that may change how they read the result."""
    _current.get().warn(unresolve(message))


def progress(
    description: str, total: int | None = None, *, done: int = 0
) -> AbstractContextManager[Task]:
    """Show a progress bar while the block runs."""
    return _current.get().progress(description, total, done)


@dataclass(frozen=True)
class Tally:
    """A count of what a metric could not score in full, and the sentence that reports it."""

    kind: str
    count: int
    message: str


def tally(kind: str, count: int, noun: str, happened: str) -> None:
    """Count what a metric or reward could not score in full, such as texts that were `cut`.

    Scoring adds up a system's counts, and reports each beside its scores in a sentence of the
    total, the noun and what `happened`. Training and sampling warn once, of their totals.
    """
    if not count:
        return
    if (counts := _counts.get()) is None:
        warn(f"{counted(count, noun)} {happened}.")
    else:
        counts[kind, noun, happened] += count


@contextmanager
def collecting_tallies() -> Iterator[list[Tally]]:
    """Yield a list that holds the block's totals once it ends, and warn of each of them then."""
    counts: Counter[tuple[str, str, str]] = Counter()
    totals: list[Tally] = []
    with holding(_counts, counts):
        yield totals
    for (kind, noun, happened), count in counts.items():
        totals.append(Tally(kind, count, f"{counted(count, noun)} {happened}."))
        warn(totals[-1].message)


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set a context variable for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
