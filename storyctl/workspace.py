"""The workspace: the folder that a call's relative paths are resolved against.

The process's current folder is never changed. A path is resolved where it comes in, and is absolute
from there on. Messages and stored files get it back as it was typed. On the command line the
workspace is the current folder, so both steps leave a path as it is.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

from storyctl.errors import StoryctlError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class _Workspace:
    """A workspace's folder, and the paths in it that the user gave as absolute ones."""

    root: Path
    typed_in_full: set[str] = field(default_factory=set)


_current: ContextVar[_Workspace | None] = ContextVar("workspace", default=None)
_lock = RLock()


@contextmanager
def in_workspace(workspace: PathLike | None) -> Iterator[None]:
    """Resolve paths against `workspace` during the block. None keeps the workspace as it is."""
    entered = _current.get()
    if workspace is not None:
        if not (root := resolve(workspace).expanduser()).is_dir():
            raise StoryctlError(
                f"The workspace {workspace} is not a folder.", hint="Create it, or name another."
            )
        entered = _Workspace(root.resolve())
    token = _current.set(entered)
    try:
        # Calls take turns, because torch's random state and precision belong to the whole process.
        with _lock:
            yield
    except StoryctlError as error:
        error.message, error.hint = unresolve(error.message), error.hint and unresolve(error.hint)
        raise
    finally:
        _current.reset(token)


def workspace_folder() -> Path:
    """The workspace's absolute path."""
    return resolve(".").absolute()


def resolve(path: PathLike) -> Path:
    """Return where a path that a user gave leads. A relative one starts at the workspace."""
    workspace = _current.get()
    if workspace is None or os.fspath(path).startswith(("~/", f"~{os.sep}")):
        return Path(path)
    return workspace.root / path


def unresolve(text: PathLike) -> str:
    """Spell a path, or the paths in a message, as they were before `resolve`."""
    text, workspace = os.fspath(text), _current.get()
    if workspace is None or workspace.root == workspace.root.parent:
        return text
    if text == str(workspace.root) and text not in workspace.typed_in_full:
        return "."
    kept = "".join(rf"(?!{re.escape(path)}(?![\w-]))" for path in workspace.typed_in_full)
    return re.sub(rf"(?<![\w.]){kept}{re.escape(f'{workspace.root}{os.sep}')}", "", text)


def keep_spelling(given: Iterable[object]) -> None:
    """Have `unresolve` leave alone the absolute paths among these arguments or settings."""
    if workspace := _current.get():
        paths = (os.fspath(value) for value in given if isinstance(value, str | os.PathLike))
        workspace.typed_in_full.update(p for p in paths if p.startswith(str(workspace.root)))


def as_paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    """Resolve one path or several."""
    return list(map(resolve, [given] if isinstance(given, str | os.PathLike) else given or ()))
