"""The workspace: the folder that a command's relative paths are resolved against."""

import os
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from threading import RLock

from storyctl.errors import StoryctlError

PathLike = str | os.PathLike[str]

_lock = RLock()


@contextmanager
def in_workspace(workspace: PathLike | None) -> Iterator[Path]:
    """Run the block in `workspace`, and yield the path that leads there from outside it.

    Any plugin's option may be a relative path, and runs record those as typed. Entering the folder
    is the one way to give them all the meaning that they have on the command line. The current
    folder belongs to the whole process, so calls from several threads take turns.
    """
    with _lock:
        if workspace is None:
            yield Path()
            return
        if not (root := Path(workspace).expanduser().absolute()).is_dir():
            raise StoryctlError(
                f"The workspace {workspace} is not a folder.", hint="Create it, or name another."
            )
        with chdir(root):
            yield root


def as_paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
