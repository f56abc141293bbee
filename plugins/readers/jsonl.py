"""The plain format: one JSON Lines file, with photo paths relative to it."""

from functools import cache
from pathlib import Path

from storyctl.api import (
    Photo,
    PhotoFinder,
    Reader,
    Story,
    StoryctlError,
    name_some,
    parse_story_lines,
    read_json_lines,
)

_SUFFIXES = (".jsonl", ".ndjson")


class JsonLinesReader(Reader):
    """The reader of JSON Lines datasets. It takes the file, or a folder that holds just one."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return bool(_files_in(path))
        # A workspace's `data` may be a link to the file.
        return path.suffix.lower() in _SUFFIXES or path.resolve().suffix.lower() in _SUFFIXES

    def read(self, path: Path) -> list[Story]:
        file = _only_file(path) if path.is_dir() else path
        is_alias = file.suffix.lower() not in _SUFFIXES
        folder = file.resolve().parent if is_alias else file.parent
        finder = PhotoFinder()

        @cache
        def photo(name: str) -> Photo:
            return Photo(name, finder.find(folder / name))

        return parse_story_lines(read_json_lines(file), file, photo=photo, may_be_untold=True)


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
    )


def _only_file(folder: Path) -> Path:
    files = _files_in(folder)
    if len(files) != 1:
        raise StoryctlError(
            f"{folder} holds {len(files)} JSON Lines files: {name_some([f.name for f in files])}.",
            hint=f"Name one, as in --data {files[-1] if files else 'stories.jsonl'}.",
        )
    return files[0]
