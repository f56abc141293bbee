"""The terminal: results on stdout; notes, warnings and progress on stderr."""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.text import Text

from storyctl.errors import StoryctlError
from storyctl.processes import main_only
from storyctl.reporting import Reporter, Task

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from storyctl.storage.predictions import StoredStory


_SECONDS_BETWEEN_LOG_LINES = 30
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str, style: str = "") -> Text:
    """Users' text as text: no markup such as `[male]`, and no terminal escapes."""
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", text), style=style)


@main_only
def show(result: RenderableType) -> None:
    # A pipe has no width, and rich's guess of 80 columns would fold tables that people grep.
    width = None if sys.stdout.isatty() else 240
    Console(markup=False, highlight=False, emoji=False, width=width).print(result)


@main_only
def show_line(text: str) -> None:
    """Print text that people copy or search, which must not be wrapped."""
    print(plain(text).plain)


@main_only
def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


class TerminalReporter(Reporter):
    """A reporter that draws live bars on a terminal, and an occasional plain line in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bars: Progress | None = None

    def note(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(Text("Warning: ", "yellow") + plain(message), soft_wrap=True)

    def fail(self, error: StoryctlError) -> None:
        self._console.print(Text("Error: ", "bold red") + plain(error.message), soft_wrap=True)
        if error.hint:
            self.note(error.hint)

    @contextmanager
    def progress(self, description: str, total: int | None, done: int) -> Iterator[Task]:
        if not self._console.is_terminal:
            yield _LoggedTask(self, description, total, done)
            return
        if self._bars is None:
            self._bars = self._new_bars()
            self._bars.start()
        bars = self._bars
        bar = bars.add_task(description, total=total, completed=done, status="")
        try:
            yield _Bar(bars, bar)
        finally:
            bars.remove_task(bar)
            if not bars.tasks:
                bars.stop()
                self._bars = None

    def _new_bars(self) -> "Progress":
        from rich import progress

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )


class _Bar(Task):
    def __init__(self, bars: "Progress", bar: "TaskID") -> None:
        self._bars, self._bar = bars, bar

    def advance(self, amount: int = 1, *, status: str | None = None) -> None:
        self._bars.advance(self._bar, amount)
        if status is not None:
            self._bars.update(self._bar, status=status)


class _LoggedTask(Task):
    def __init__(self, reporter: Reporter, description: str, total: int | None, done: int) -> None:
        self._reporter, self._description, self._total = reporter, description, total
        self._done = done
        self._first: tuple[float, int] | None = None
        self._next_line = time.monotonic() + 2

    def advance(self, amount: int = 1, *, status: str | None = None) -> None:
        self._done += amount
        now = time.monotonic()
        # The first part carries loading and validation, so the pace is taken from its end.
        started, done_then = self._first = self._first or (now, self._done)
        if now < self._next_line:
            return
        self._next_line = now + _SECONDS_BETWEEN_LOG_LINES
        line = f"{self._description}: {self._done:,}"
        if self._total:
            line += f" of {self._total:,}"
            if self._done > done_then:
                pace = (now - started) / (self._done - done_then)
                line += f", {timedelta(seconds=round(pace * (self._total - self._done)))} left"
        self._reporter.note(f"{line}; {status}" if status else line)


def show_stories(stories: Sequence["StoredStory"]) -> None:
    """Print stories, each sentence beside its photo's name and above its description."""
    from rich.console import Group
    from rich.table import Table

    parts: list[Group | str] = []
    for story in stories:
        table = Table(box=None, pad_edge=False, show_header=False)
        table.add_column(style="cyan", overflow="fold")
        table.add_column(overflow="fold")
        rows = zip_longest(story.photos, story.sentences, story.descriptions or ())
        for photo, sentence, description in rows:
            table.add_row(plain(photo or ""), plain(sentence or ""))
            if description:
                table.add_row("", plain(f"  Described as: {description}", "dim"))
        parts += [Group(plain(f"Story {story.id}", "bold"), table), ""]
    show(Group(*parts[:-1]))
