"""Writes that lose nothing: the check of a command's outputs, atomic writes, and folders' locks."""

import errno
import glob
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.processes import current_group
from storyctl.records import PHOTO_SUFFIXES
from storyctl.workspace import PathLike

_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{8}\.tmp")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path; the file or folder made there is synced and renamed to `path`."""
    # Renaming onto a link would replace the link and leave its target stale.
    target = path.resolve() if path.is_symlink() else path
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        for made in [*temporary.rglob("*"), temporary] if temporary.is_dir() else [temporary]:
            _sync(made)
        temporary.replace(target)
        _sync(target.parent)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        _remove(temporary)


def remove_leftovers(path: Path) -> None:
    """Remove what killed writers of `path` left half-made beside it."""
    for leftover in list(path.parent.glob(f".{glob.escape(path.name)}.????????.tmp")):
        if _TEMPORARY.fullmatch(leftover.name):
            _remove(leftover)


def write_text(path: Path, text: str) -> None:
    if path.is_dir():
        raise StoryctlError(f"Cannot write {path}: it is a folder.", hint="Name a file.")
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: object, *, indent: int | None = 2) -> None:
    write_text(path, json_text(value, indent=indent))


def json_text(value: object, *, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False) + "\n"


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold `folder` against other jobs, and clear what a killed writer left half-made."""
    group = current_group()
    with _locked(folder) if group.is_main else nullcontext():
        group.wait()
        yield


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise StoryctlError(
            f"Another storyctl process is writing to {folder}.",
            hint="Wait for it to finish, or stop it, and then repeat this command.",
        ) from None
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        for leftover in list(folder.rglob(".*.tmp")):
            if _TEMPORARY.fullmatch(leftover.name):
                _remove(leftover)
        yield
    finally:
        lock.release()


def cannot_write(path: Path, error: OSError) -> StoryctlError:
    """The error to raise when writing `path` has failed."""
    return StoryctlError(
        f"Cannot write {path}: {error.strerror or error}.",
        hint="Check the path, its permissions and the free space, then repeat the command.",
    )


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()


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
