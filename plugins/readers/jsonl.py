"""The plain format: one JSON Lines file, with photo paths relative to it."""

import os
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from storyctl.api import (
    Photo,
    PhotoFinder,
    Reader,
    Story,
    StoryctlError,
    find_photos,
    is_story_line,
    name_some,
    parse_story_lines,
    read_json_lines,
)

_SUFFIXES = (".jsonl", ".ndjson")


class JsonLinesReader(Reader):
    """The reader of storyctl's own JSON Lines. It takes the file, or a folder that holds just one.

    Lines with other keys are left to the reader of tables.
    """

    @classmethod
    def detect(cls, path: Path) -> bool:
        if len(files := _files_at(path)) != 1:
            return False
        try:
            return all(is_story_line(line) for _, line in islice(read_json_lines(files[0]), 1))
        except (StoryctlError, MemoryError):
            return False

    def read(self, path: Path) -> list[Story]:
        file = _only_file(path) if path.is_dir() else path
        is_alias = file.suffix.lower() not in _SUFFIXES
        folder = file.resolve().parent if is_alias else file.parent
        finder = PhotoFinder()

        @cache
        def photo(name: str) -> Photo:
            return Photo(name, finder.find(folder / name))

        stories = parse_story_lines(read_json_lines(file), file, photo=photo, may_be_untold=True)
        photos = [photo for story in stories for photo in story.photos]
        if any(p.description or (p.path and os.path.lexists(p.path)) for p in photos):
            return stories
        found = find_photos(sorted({photo.id for photo in photos}), folder)
        return [
            replace(s, photos=tuple(replace(p, path=found.get(p.id, p.path)) for p in s.photos))
            for s in stories
        ]


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        files = (file for file in path.iterdir() if not file.name.startswith("."))
        return sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    # A workspace's `data` may be a link to the file.
    return [path] if {path.suffix.lower(), path.resolve().suffix.lower()} & set(_SUFFIXES) else []


def _only_file(folder: Path) -> Path:
    files = _files_at(folder)
    if len(files) != 1:
        raise StoryctlError(
            f"{folder} holds {len(files)} JSON Lines files: {name_some([f.name for f in files])}.",
            hint=f"Name one, as in --data {files[-1] if files else 'stories.jsonl'}.",
        )
    return files[0]
