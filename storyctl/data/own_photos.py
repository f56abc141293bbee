"""Photos and folders from the command line, as sequences to write about."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from storyctl.data.photos import photos_in
from storyctl.errors import StoryctlError
from storyctl.files.camera_roll import camera_roll
from storyctl.records import Photo, Story
from storyctl.workspace import unresolve


def sequences_from(
    paths: Sequence[Path], *, pick: int | None = None, order: str | None = None
) -> list[Story]:
    """Make one sequence of the loose photos, and one of each folder.

    `order` is `time` or `name`. Without it, loose photos stay as given, and a folder goes by the
    time taken if every photo has one. `pick` keeps that many photos of each sequence.
    """
    for path in paths:
        if not path.exists():
            raise StoryctlError(f"There is no photo or folder at {path}.", hint="Check the path.")
    sequences = []
    if loose := [path for path in paths if not path.is_dir()]:
        photos = camera_roll(loose, None, pick=pick, order=order)
        sequences.append((photos[0], photos))
    for folder in dict.fromkeys(path for path in paths if path.is_dir()):
        sequences.append((folder, camera_roll(photos_in(folder), folder, pick=pick, order=order)))
    files = {file for _, photos in sequences for file in photos}
    uses = Counter(file.name for file in files)
    return [
        Story(
            id=_as_text(name),
            sentences=(),
            photos=tuple(Photo(_as_text(f.name if uses[f.name] == 1 else f), f) for f in photos),
        )
        for name, photos in sequences
    ]


def _as_text(name: str | Path) -> str:
    """An id is saved as UTF-8, which a file's name need not be."""
    return os.fsencode(unresolve(name)).decode(errors="backslashreplace")
