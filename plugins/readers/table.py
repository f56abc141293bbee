"""Any table of photos and texts, or a text file beside each photo, with its photos and splits."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from storyctl.api import Photo, PhotoFinder, Reader, Story, StoryctlError
from storyctl.data.cells import Records, unpacked
from storyctl.data.columns import UnclearTableError, is_prose
from storyctl.data.photos import files_below, is_photo_name, is_side_folder, sequence_id
from storyctl.data.published import is_split_list, is_story_line, read_stories
from storyctl.data.splits import split_called, split_named_by, without_splits
from storyctl.data.stories import lined_up, with_own_ids
from storyctl.data.tables import JSON_LINES_SUFFIXES, LINES_FORMAT, read_records
from storyctl.errors import name_some
from storyctl.files.text import read_text
from storyctl.records import natural_key
from storyctl.reporting import note, quietly

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", *JSON_LINES_SUFFIXES, ".txt", ".token")
# Flickr8k has its captions a second time, lemmatised.
_NO_TABLE = re.compile(
    r"(?i)[.~].*|(readme|licen[cs]e|requirements|dataset_(infos?|dict))\..*|.*\.lemma\..*"
)
_CAPTIONS = (".txt", ".caption")
_WORKSPACE_MARKS = {"run.json", "manifest.json"}
_SHARD = re.compile(r"[0-9]+-of-[0-9]+(-[0-9a-f]+)?|[0-9]+(?=\.parquet$)")
_DEEPEST = 3
_PHOTOS_SAMPLED = 1000
_MOST_RIVALS = 30


class TableReader(Reader):
    """The reader of CSV, Excel, JSON, JSON Lines and Parquet, which finds columns by their names.

    It takes the file or its folder, in which each split may have files of its own.
    """

    columns: Mapping[str, str] = {}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return any(_levels(path)) or any(
                dict(islice(_caption_files(path), _PHOTOS_SAMPLED)).values()
            )
        return bool({path.suffix.lower(), path.resolve().suffix.lower()} & set(_SUFFIXES))

    def read(self, path: Path) -> list[Story]:
        # A workspace's `data` may be a link to the file.
        path = path if path.is_dir() or path.suffix else path.resolve()
        root, files = (path, self._files_in(path)) if path.is_dir() else (path.parent, [path])
        stories = [story for file in files for story in self._stories_in(file, root)]
        stories = stories or self._captions_in(root)
        stories = with_own_ids(lined_up(_with_searched_photos(stories, root), path))
        if any(story.split or not story.photos for story in stories):
            return stories
        splits = [split_called(story.photos[0].id.split("/")[:-1]) for story in stories]
        if not all(splits):
            return stories
        note(f"{path}: the splits are those of the photos' folders.")
        return [replace(s, split=split) for s, split in zip(stories, splits, strict=True)]

    def _stories_in(self, file: Path, root: Path) -> list[Story]:
        """One file's stories, with the photos that are at their paths."""
        records = read_records(file, unpack_photos=True)
        read = read_stories(records, "dataset", self.columns)
        if read.format == LINES_FORMAT:
            raise StoryctlError(
                f"{file} is not a table of photos and texts.",
                hint="Write a photo's name, a tab and its text on each line.",
            )
        split = split_named_by(file.relative_to(root).parts[::-1])
        if file.stem.lower() == "metadata":
            split = split or split_called([file.absolute().parent.name])
        if not any(story.split for story in read.stories):
            if split:
                note(f"{file}: the {split} split, by its path.")
            # storyctl's own records are training data by default, whatever file holds them.
            elif is_story_line({k: unpacked(v, str(file)) for k, v in records.rows[0].items()}):
                split = "train"
        stories = _with_photos(read.stories, _at_path(file, root))
        return [replace(s, split=split) if split and not s.split else s for s in stories]

    def _captions_in(self, folder: Path) -> list[Story]:
        """Each photo with the text in the file of its name, as captioning tools save it."""
        files = dict(_caption_files(folder))
        names = [photo.relative_to(folder) for photo in files]
        rows = [
            {"photo": [name.as_posix()], "text": read_text(text).strip() if text else ""}
            for name, text in zip(names, files.values(), strict=True)
        ]
        records = Records(str(folder), "text files", rows, names, unit="photo", has_names=False)
        note(f"{folder}: each photo's text is in the file of its name.")
        whole = {"album": "none", "position": "none"}
        stories = read_stories(records, "dataset", {**whole, **self.columns}).stories
        return _with_photos(stories, lambda photo: Photo(photo.id, folder / photo.id))

    def _files_in(self, folder: Path) -> list[Path]:
        """The files of the one table nearest to `folder`, which are its splits and shards.

        There are none where the photos have text files beside them instead.
        """
        levels = [_grouped(files, folder) for files in _levels(folder) if files]
        first = [file for _, file in islice(_caption_files(folder), _PHOTOS_SAMPLED) if file]
        # A detector's labels are kept in such files too, as numbers.
        has_captions = any(re.search(r"[^\W\d]{2}", read_text(file)) for file in first[:5])
        if sum(map(len, levels)) == 1 and not has_captions:
            return levels[0][0]

        def names(tables: list[list[Path]]) -> str:
            return name_some([files[0].relative_to(folder) for files in tables])

        for tables in levels:
            if len(tables) <= _MOST_RIVALS:
                tables = [files for files in tables if self._tells_of_photos(files[0])]
            if len(tables) > 1:
                raise StoryctlError(
                    f"{folder} holds {len(tables):,} tables that could each be the dataset: "
                    f"{names(tables)}.",
                    hint=f"Name one, as in --data {tables[-1][0]}.",
                )
            if tables:
                note(f"The dataset in {folder} is {names([[file] for file in tables[0]])}.")
                return tables[0]
        if has_captions:
            return []
        others = names([files for tables in levels for files in tables]) or "it has none"
        raise StoryctlError(
            f"No table in {folder} has both photos and texts: {others}.",
            hint="Name the table itself with --data, to see what it lacks.",
        )

    def _tells_of_photos(self, file: Path) -> bool:
        # A slip in a column's name must not hide the table.
        for named in ({}, self.columns) if self.columns else ({},):
            try:
                with quietly():
                    records = read_records(file)
                    stories = read_stories(records, "dataset", named).stories
            except StoryctlError as error:
                if isinstance(error, UnclearTableError):
                    return True
                continue
            is_ours = str(records.document.get("format")).startswith("storyctl-")
            if not is_ours and any(story.photos and is_prose(story.text) for story in stories):
                return True
        return False


def _caption_files(root: Path) -> Iterator[tuple[Path, Path | None]]:
    """Each photo below `root`, with the text file of its name if there is one."""
    for folder, names in files_below(root):
        texts = {name.lower(): name for name in names if name.lower().endswith(_CAPTIONS)}
        for photo in sorted(filter(is_photo_name, names), key=natural_key):
            stems = photo.rpartition(".")[0].lower(), photo.lower()
            found = (texts.get(stem + ending) for ending in _CAPTIONS for stem in stems)
            text = next(filter(None, found), None)
            yield Path(folder, photo), Path(folder, text) if text else None


def _at_path(file: Path, root: Path) -> Callable[[Photo], Photo]:
    """Gives a photo its file, if that is at its path from the table."""
    inner, finder = file.relative_to(root).parent.as_posix(), PhotoFinder()

    def located(photo: Photo) -> Photo:
        if photo.path or "://" in photo.id:
            return photo
        # Unlike `Path.is_file`, this takes a name that is too long for an absent one.
        if not os.path.isfile(at := finder.find(file.parent / photo.id)):  # noqa: PTH113
            return photo
        # Each split's folder may have its own 1.jpg.
        return Photo(posixpath.normpath(posixpath.join(inner, photo.id)), at, photo.description)

    return located


def _with_searched_photos(stories: list[Story], root: Path) -> list[Story]:
    """The stories with the photos that are not at their paths, but somewhere below `root`."""
    finder = PhotoFinder(root)
    stories = [_in_own_folder(s, finder) if s.album or len(s.photos) > 1 else s for s in stories]
    photos = dict.fromkeys(photo for story in stories for photo in story.photos)
    # Where a folder holds its other photos, one that is absent is not some namesake elsewhere.
    present = {posixpath.dirname(photo.id) for photo in photos if photo.path} - {""}
    sought = [p.id for p in photos if not p.path and posixpath.dirname(p.id) not in present]
    found, homes = finder.search(sought), dict[str, Path]()
    if found:
        note(f"Photos: found {len(found):,} by name below {finder.root}.")

    def located(photo: Photo) -> Photo:
        path = photo.path or found.get(photo.id)
        # Parquet files may hold different photos under one name.
        if path and homes.setdefault(photo.id, path) != path:
            return Photo(f"{path.name[:16]}/{photo.id}", path, photo.description)
        return Photo(photo.id, path, photo.description)

    return _with_photos(stories, located)


def _in_own_folder(story: Story, finder: PhotoFinder) -> Story:
    """Each album may have its own `1.jpg`, in a folder that is called after it."""
    folder = story.album or story.id
    bare = [p for p in story.photos if not p.path and "/" not in p.id]
    inner = {p: replace(p, id=f"{folder}/{p.id}") for p in bare if finder.tells_apart(folder, p.id)}
    return _with_photos([story], lambda photo: inner.get(photo, photo))[0] if inner else story


def _with_photos(stories: list[Story], located: Callable[[Photo], Photo]) -> list[Story]:
    """The stories with their photos located. One that is named after them follows their names."""
    located, changed = cache(located), []
    for story in stories:
        if (photos := tuple(map(located, story.photos))) != story.photos:
            is_named_so = story.id == sequence_id(story.photo_ids)
            name = sequence_id([photo.id for photo in photos]) if is_named_so else story.id
            story = replace(story, id=name, photos=photos)
        changed.append(story)
    return changed


def _levels(root: Path) -> Iterator[list[Path]]:
    """The files that may be tables, in the folder and then at each depth below it."""
    folders = [root]
    for _ in range(_DEEPEST + 1):
        files, deeper = list[Path](), list[Path]()
        for folder in folders:
            _, inner, names = next(os.walk(folder), ("", [], []))
            if folder != root and _WORKSPACE_MARKS & set(names):
                continue
            # A file with a photo's own name is about that photo alone.
            photos = list(filter(is_photo_name, names))
            stems = {*photos, *(name.rpartition(".")[0] for name in photos)}
            # img2dataset lists each numbered folder's downloads beside it.
            stems.update(name for name in inner if f"{name}_stats.json" in names)
            files += [
                folder / name
                for name in sorted(names)
                if name.lower().endswith(_SUFFIXES)
                and name.rpartition(".")[0] not in stems
                and not (_NO_TABLE.fullmatch(name) or is_split_list(folder / name))
            ]
            deeper += [folder / name for name in sorted(inner) if not is_side_folder(name)]
        yield files
        folders = deeper


def _grouped(files: list[Path], folder: Path) -> list[list[Path]]:
    """Files belong together if their paths differ only in a split's name or a shard's number."""
    tables: dict[str, list[Path]] = {}
    for file in files:
        path = without_splits(_SHARD.sub("", file.relative_to(folder).as_posix().lower()))
        # An imagefolder has such a file in each of its folders.
        key = "metadata" if file.stem.lower() == "metadata" else re.sub(r"[\W_]+", "", path)
        tables.setdefault(key, []).append(file)
    return list(tables.values())
