"""The one search for a photo's file: at its path, or else by its name below a folder."""

import filecmp
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from storyctl.errors import counted, name_some
from storyctl.records import PHOTO_SUFFIXES, natural_key
from storyctl.reporting import note, warn

_RANK = {suffix: rank for rank, suffix in enumerate(PHOTO_SUFFIXES)}
_SIDE_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
# Annotations in such a folder have their photos beside that folder.
_TEXT_FOLDER = re.compile(r"annotations?|captions?|dii|sis|labels|metadata|(.*[_-])?text")
# COCO pads its ids with zeros, and in 2014 put a prefix before them.
_PADDED_ID = re.compile(r"(?:coco_[a-z]+[0-9]{4}_)?0*([0-9]+)")

_File = tuple[str, str]
"""A file's folder and its name."""


class PhotoFinder:
    """Finds photos' files whatever their ending or case, and lists each folder only once.

    `search` looks below `folder`, or beside it if it has a name such as `annotations`.
    """

    def __init__(self, folder: Path = Path()) -> None:
        while _TEXT_FOLDER.fullmatch(folder.resolve().name.lower()):
            folder = folder.resolve().parent
        self.root, self._has_warned = folder, False
        self._names: dict[Path, set[str]] = {}
        self._stems: dict[Path, dict[str, list[_File]]] = {}

    def find(self, path: Path) -> Path:
        """`path` itself, or else its name in another ending or case. An absent photo is kept."""
        if (folder := path.parent) not in self._names:
            self._names[folder] = set()
            # Opening the photo will say what is wrong with its path.
            with suppress(OSError, ValueError):
                self._names[folder] = set(_names_in(folder))
        if path.name in self._names[folder]:
            return path
        if folder not in self._stems:
            self._stems[folder] = _by_stem([(str(folder), sorted(self._names[folder]))], folded)
        files = _best(path.name, self._stems[folder].get(folded(photo_stem(path.name)), []))
        return Path(*files[0]) if len(files) == 1 else path

    def search(self, names: Iterable[str]) -> dict[str, Path]:
        """The file for each path, URL or bare id: the one whose path ends most like the name.

        A name gets none if different files fit it equally, or if its file fits another name too.
        """
        wanted, found, unsure = {name: _parts(name) for name in names}, {}, []
        claims = Counter(distinct := set(wanted.values()))
        claims.update(p[:n] for p in distinct if len(p) > 1 for n in range(1, len(p)))
        for name, parts in wanted.items():
            files, depth = self._below.get(parts[0], []), 1
            while depth < len(parts) and (
                closer := [f for f in files if _folders(f[0])[:depth] == parts[1 : depth + 1]]
            ):
                files, depth = closer, depth + 1
            files = _best(name, files) if claims[parts[:depth]] == 1 else []
            if len(files) == 1:
                found[name] = Path("/".join(files[0]))
            elif files:
                unsure.append(f"{name} ({name_some([Path(*file) for file in files], most=2)})")
        if unsure and not self._has_warned:
            self._has_warned = True
            warn(
                f"Several files fit {counted(len(unsure), 'photo')}, so none is taken: "
                f"{name_some(unsure, most=2)}. Name the folder too, or move the copies away."
            )
        return found

    def tells_apart(self, folder: str, name: str) -> bool:
        """Whether several folders hold a photo of this name, and one of them is called `folder`."""
        homes = {home for home, _ in self._below.get(_parts(name)[0], [])}
        return len(homes) > 1 and any(_folders(home)[0] == folded(folder) for home in homes)

    @cached_property
    def _below(self) -> dict[str, list[_File]]:
        return _by_stem(files_below(self.root), _unpadded)


def find_photos(names: Collection[str], folder: Path) -> dict[str, Path]:
    """The file below `folder` for each path, URL or bare id that has one. Nothing is fetched."""
    finder = PhotoFinder(folder)
    if found := finder.search(names):
        note(f"Photos: found {len(found):,} by name below {finder.root}.")
    return found


def _best(name: str, files: list[_File]) -> list[_File]:
    """The files that are spelt most like `name`, without copies and without lesser endings."""
    if len(files) < 2:
        return files
    name = _path_of(name).rpartition("/")[2]
    alike = [file for file in files if photo_stem(file[1]) == photo_stem(name)]
    files = [file for file in files if file[1] == name] or alike or files
    preferred: dict[_File, _File] = {}
    for file in sorted(files, key=lambda file: _RANK[_suffix(file[1])]):
        preferred.setdefault((file[0], photo_stem(file[1])), file)
    first, *others = preferred.values()
    with suppress(OSError):
        if all(filecmp.cmp(Path(*first), Path(*other), shallow=False) for other in others):
            return [first]
    return [first, *others]


def _by_stem(
    folders: Iterable[tuple[str, list[str]]], key: Callable[[str], str]
) -> dict[str, list[_File]]:
    files: dict[str, list[_File]] = {}
    for folder, names in folders:
        for name in filter(is_photo_name, names):
            files.setdefault(key(name[: name.rfind(".")]), []).append((folder, name))
    return files


def _parts(name: str) -> tuple[str, ...]:
    """A name's plain stem, followed by its folders. Most datasets' names are bare numbers."""
    if name.isdigit():
        return (_unpadded(name),)
    folder, _, last = _path_of(name).rpartition("/")
    return _unpadded(photo_stem(last)), *(_folders(folder) if folder else ())


def _path_of(name: str) -> str:
    if "://" in name:
        with suppress(ValueError):
            name = unquote(urlsplit(name).path)
    return name.replace("\\", "/")


@lru_cache(maxsize=2**16)
def _folders(folder: str) -> tuple[str, ...]:
    """A path's folders from the nearest up."""
    return tuple(folded(folder).replace("\\", "/").split("/")[::-1])


def folded(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _unpadded(stem: str) -> str:
    if stem.isdigit():
        return stem.lstrip("0") or "0"
    padded = _PADDED_ID.fullmatch(stem := folded(stem))
    return padded[1] if padded else stem


def photos_in(folder: Path) -> list[Path]:
    """The photos directly in `folder`, in natural order, without hidden or side files."""
    names = sorted(filter(is_photo_name, _names_in(folder)), key=natural_key)
    return [folder / name for name in names]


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


def _names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if not entry.is_dir()]
    return []


def is_side_folder(name: str) -> bool:
    return name.startswith(".") or name in _SIDE_FOLDERS


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(PHOTO_SUFFIXES) and name[0] != "."


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def photo_stem(name: str) -> str:
    """A photo's name, path or URL without its folders and its ending."""
    name = name[max(name.rfind("/"), name.rfind("\\")) + 1 :]
    return name[: name.rfind(".")] if is_photo_name(name) else name


def sequence_id(photo_ids: Sequence[str]) -> str:
    """The name of a story that has no id of its own, as in a challenge submission."""
    return "-".join(photo_ids)
