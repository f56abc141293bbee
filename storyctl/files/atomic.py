"""Writes that either happen whole or not at all, and the lock that keeps a second writer out."""

import errno
import glob
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.processes import current_group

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
