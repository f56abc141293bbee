"""Finding photo files, whatever their ending or its case."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from storyctl.files.photos import PHOTO_SUFFIXES
from storyctl.records import Photo, natural_key

# In order of preference, for a photo that exists under several endings.
_RANK = {suffix: rank for rank, suffix in enumerate(PHOTO_SUFFIXES)}
_SIDE_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def photos_in(folder: Path) -> list[Path]:
    """The photos directly in `folder`, in natural order, without hidden or side files."""
    names = [name for name in _names_in(folder) if is_photo_name(name)]
    return [folder / name for name in sorted(names, key=natural_key)]


def photos_by_stem(root: Path) -> Callable[[str], Photo]:
    """Finds a photo at any depth below `root`, by its name without the ending."""
    files = _best_by_stem(
        (folder, name)
        for folder, names in files_below(root)
        for name in names
        if is_photo_name(name)
    )
    return cache(lambda stem: Photo(stem, Path(files[stem]) if stem in files else None))


def photo_stem(name: str) -> str:
    """A photo's name, path or URL without its folders and its ending."""
    name = name[max(name.rfind("/"), name.rfind("\\")) + 1 :]
    return name[: name.rfind(".")] if is_photo_name(name) else name


def files_below(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each visible folder below `root` with its file names. Links are followed once."""
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(c for c in children if not is_side_folder(c))
        yield folder, sorted(names)


def is_side_folder(name: str) -> bool:
    return name.startswith(".") or name in _SIDE_FOLDERS


class PhotoFinder:
    """Resolves paths from an annotation file, listing each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, _Listing] = {}

    def find(self, path: Path) -> Path:
        """`path` itself, or else its name in another ending or case. An absent photo is kept."""
        if path.parent not in self._folders:
            self._folders[path.parent] = _Listing(path.parent)
        listing = self._folders[path.parent]
        return path if path.name in listing.names else listing.alike(path.name) or path


class _Listing:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self.names = set(_names_in(folder))
        except (OSError, ValueError):
            # Opening the photo will say what is wrong with its path.
            self.names = set()

    def alike(self, name: str) -> Path | None:
        stem = name[: name.rfind(".")] if is_photo_name(name) else name
        if stem not in self._by_stem:
            # Windows ignores case, and macOS stores accents apart from their letters.
            stems = self._stems_by_folding.get(folded(stem), [])
            if len(stems) != 1:
                return None
            stem = stems[0]
        return Path(self._by_stem[stem])

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        return _best_by_stem((str(self._folder), n) for n in sorted(self.names) if is_photo_name(n))

    @cached_property
    def _stems_by_folding(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for stem in self._by_stem:
            stems.setdefault(folded(stem), []).append(stem)
        return stems


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _names_in(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if not entry.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_photo_name(name: str) -> bool:
    return not name.startswith(".") and _suffix(name) in _RANK


def _best_by_stem(files: Iterable[tuple[str, str]]) -> dict[str, str]:
    best: dict[str, str] = {}
    for folder, name in files:
        stem = name[: name.rfind(".")]
        if stem not in best or _RANK[_suffix(name)] < _RANK[_suffix(best[stem])]:
            best[stem] = f"{folder}{os.sep}{name}"
    return best
