"""One thing that `doctor` looks at, and what it found."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from storyctl.errors import StoryctlError, first_line
from storyctl.installed import missing_package


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The result of one check, with the fix if it failed."""

    name: str
    needed_for: str
    required: bool
    ok: bool
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Check:
    """One check. Its `probe` says what it found, or raises `StoryctlError` with the fix."""

    name: str
    needed_for: str
    probe: Callable[[], str]
    required: bool = True

    def run(self) -> Finding:
        finding = partial(
            Finding, name=self.name, needed_for=self.needed_for, required=self.required
        )
        try:
            return finding(ok=True, detail=self.probe())
        except StoryctlError as error:
            return finding(ok=False, detail=error.message, fix=error.hint)
        except (ImportError, MemoryError) as error:
            if lacking := missing_package(error):
                return finding(ok=False, detail=lacking.message, fix=lacking.hint)
            fix = "Raise any limit on this job's memory, or else install that package again."
            return finding(ok=False, detail=first_line(error), fix=fix)
        except OSError as error:
            return finding(ok=False, detail=first_line(error), fix="Check that path's permissions.")
