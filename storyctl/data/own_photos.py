"""Photos and folders from the command line, as sequences to write about."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from storyctl.data.photo_search import photos_in
from storyctl.errors import StoryctlError
from storyctl.records import Photo, Story


def sequences_from(paths: Sequence[Path]) -> list[Story]:
    """Each folder is a sequence, in natural order. Loose photos are one, in the order given."""
    sequences: list[tuple[str, list[Path]]] = []
    loose: list[Path] = []
    for path in dict.fromkeys(p for p in paths if p.is_dir()):
        if not (photos := photos_in(path)):
            raise StoryctlError(
                f"There are no photos directly in {path}.",
                hint="Name the folder that holds them. For a dataset, use --data.",
            )
        sequences.append((str(path), photos))
    for path in paths:
        if not path.exists():
            raise StoryctlError(f"There is no photo or folder at {path}.", hint="Check the path.")
        if not path.is_dir():
            loose.append(path)
    if loose:
        sequences.insert(0, (str(loose[0]), loose))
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
    return os.fsencode(name).decode(errors="backslashreplace")
