"""Finds the files of the photos that a table names, at any depth below its folder."""

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from storyctl.data.photo_search import files_below, folded, is_photo_name, photo_stem
from storyctl.errors import counted, name_some
from storyctl.reporting import note, warn

# A table in such a folder has its photos beside that folder.
_TEXT_FOLDER = re.compile(
    r"annotations?|captions?|dii|labels|metadata|(.*[_-])?text", re.IGNORECASE
)
# COCO pads its ids with zeros, and in 2014 put a prefix before them.
_PADDED_ID = re.compile(r"(?:coco_[a-z]+[0-9]{4}_)?0*([0-9]+)")

_Parts = tuple[str, ...]


def find_photos(names: Collection[str], folder: Path) -> dict[str, Path]:
    """The file below `folder` for each path, URL or bare id. Nothing is fetched.

    It is the file whose path ends most like the name. A name gets none if two files fit it
    equally, or if its file fits another name as well.
    """
    if not names:
        return {}
    root = folder.resolve().parent if _TEXT_FOLDER.fullmatch(folder.resolve().name) else folder
    wanted = {name: _parts(name) for name in names}
    fits = _files_by_ending(root, {p[:n] for p in wanted.values() for n in range(1, len(p) + 1)})
    claims = Counter(p[:n] for p in set(wanted.values()) for n in range(1, len(p) + 1))
    found, unsure = {}, []
    for name, parts in wanted.items():
        ending = next((parts[:n] for n in range(len(parts), 0, -1) if parts[:n] in fits), ())
        if not ending or claims[ending] > 1:
            continue
        files = fits[ending]
        files = [f for f in files if name.endswith(os.path.split(f)[1])] or files
        if len(files) == 1:
            found[name] = Path(files[0])
        else:
            unsure.append(f"{name} ({name_some(files, most=2)})")
    if found:
        note(f"Photos: found {len(found):,} by name below {root}.")
    if unsure:
        warn(
            f"Several files fit {counted(len(unsure), 'photo')}, so none is taken: "
            f"{name_some(unsure, most=2)}. Name the folder too, or move the copies away."
        )
    return found


def _parts(name: str) -> _Parts:
    """A photo's stem and then its folders, from the nearest up, without case."""
    with suppress(ValueError):
        name = unquote(urlsplit(name).path) if "://" in name else name
    *folders, last = re.split(r"[/\\]", folded(name))
    padded = _PADDED_ID.fullmatch(stem := photo_stem(last))
    return (padded[1] if padded else stem, *reversed(folders))


def _files_by_ending(root: Path, endings: Collection[_Parts]) -> dict[_Parts, list[str]]:
    fits: dict[_Parts, list[str]] = {}
    for folder, names in files_below(root):
        for file in (f"{folder}{os.sep}{name}" for name in names if is_photo_name(name)):
            parts = _parts(file)
            for count in range(1, len(parts) + 1):
                if parts[:count] not in endings:
                    break
                fits.setdefault(parts[:count], []).append(file)
    return fits
