"""The check, made before any work, that a command's outputs can be written and destroy nothing."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.atomic import cannot_write
from storyctl.records import PHOTO_SUFFIXES
from storyctl.workspace import PathLike


def check_outputs(
    *,
    inputs: Iterable[PathLike | None],
    files: Iterable[PathLike | None] = (),
    pages: Iterable[PathLike | None] = (),
    folders: Iterable[PathLike | None] = (),
) -> None:
    """Refuse an output that cannot be written, is named twice, or would replace an input.

    Links count as what they lead to. No photo is ever replaced, and an HTML page replaces only
    another page, since a forgotten file name makes the next argument the output. None is skipped.
    """
    page_paths = _paths(pages)
    file_paths = _paths(files) + page_paths
    for folder in _paths(folders):
        _require_writable(folder, folder)
    taken: set[Path] = set()
    for path in file_paths:
        if path.is_dir():
            raise StoryctlError(f"Cannot write {path}: it is a folder.", hint="Name a file.")
        # A device or a pipe, such as /dev/stdout, is written to and never replaced.
        if path.exists() and not path.is_file():
            continue
        target = Path(os.path.realpath(path))
        if target in taken:
            raise StoryctlError(f"{path} is named for two outputs.", hint="Give each its own file.")
        taken.add(target)
        _require_writable(target.parent, path)
    existing = [path for path in file_paths if path.is_file()]
    for source in _paths(inputs) if existing else ():
        for path in existing:
            if source.exists() and path.samefile(source):
                raise _would_destroy(path, f"the input {source}")
    for path in existing:
        if path.resolve().suffix.lower() in PHOTO_SUFFIXES and not _is_plot(path):
            raise _would_destroy(path, "a photo")
        if path in page_paths and not _is_page(path):
            raise _would_destroy(path, "a file that is not a page")


def _paths(given: Iterable[PathLike | None]) -> list[Path]:
    return [Path(path) for path in given if path]


def _require_writable(folder: Path, output: Path) -> None:
    # Permission bits do not tell of read-only mounts and quotas, so a file is really made.
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise cannot_write(output, error) from error


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _is_page(path: Path) -> bool:
    is_named_so = path.resolve().suffix.lower() in (".html", ".htm")
    return is_named_so or _start_of(path).lstrip()[:1] in (b"", b"<")


def _is_plot(path: Path) -> bool:
    """Matplotlib signs its PNG files, so a plot can be drawn again over an earlier one."""
    return b"Matplotlib" in _start_of(path)


def _would_destroy(path: Path, what: str) -> StoryctlError:
    return StoryctlError(
        f"Writing {path} would replace {what}.", hint="Name another file for the output."
    )
