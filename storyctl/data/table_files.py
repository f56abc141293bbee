"""Finds the tables of a dataset in its folder, among whatever else lies there."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from storyctl.data.photo_search import is_photo_name, is_side_folder
from storyctl.data.splits import is_split_list, without_splits
from storyctl.errors import StoryctlError, name_some
from storyctl.reporting import note

_SUFFIXES = (
    *(".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".jsonlines", ".ndjson"),
    *(".txt", ".token"),
)
# Flickr8k has its captions a second time, lemmatised.
_NO_TABLE = re.compile(
    r"[.~].*|(readme|licen[cs]e|requirements|dataset_(infos?|dict))\..*|.*\.lemma\..*",
    re.IGNORECASE,
)
_WORKSPACE_MARKS = {"run.json", "manifest.json"}
_SHARD = re.compile(r"[0-9]+-of-[0-9]+(-[0-9a-f]+)?|[0-9]+(?=\.parquet$)")
_DEEPEST = 3
_MOST_RIVALS = 30


def has_tables(path: Path) -> bool:
    """Whether this file may be a table, or this folder has one at most three levels down."""
    if path.is_dir():
        return any(_levels(path))
    return bool({path.suffix.lower(), path.resolve().suffix.lower()} & set(_SUFFIXES))


def tables_in(folder: Path, tells_of_photos: Callable[[Path], bool]) -> list[Path]:
    """The files of the one table nearest to `folder`: its splits and shards, if it has several."""
    levels = [_grouped(files, folder) for files in _levels(folder) if files]
    if sum(map(len, levels)) == 1:
        return levels[0][0]
    for tables in levels:
        if len(tables) <= _MOST_RIVALS:
            tables = [files for files in tables if tells_of_photos(files[0])]
        if len(tables) > 1:
            raise StoryctlError(
                f"{folder} holds {len(tables):,} tables that could each be the dataset: "
                f"{_names(tables, folder)}.",
                hint=f"Name one, as in --data {tables[-1][0]}.",
            )
        if tables:
            note(f"The dataset in {folder} is {_names([[f] for f in tables[0]], folder)}.")
            return tables[0]
    others = _names([files for tables in levels for files in tables], folder) or "it has none"
    raise StoryctlError(
        f"No table in {folder} has both photos and texts: {others}.",
        hint="Name the table itself with --data, to see what it lacks.",
    )


def _names(tables: list[list[Path]], folder: Path) -> str:
    return name_some([files[0].relative_to(folder) for files in tables])


def _levels(root: Path) -> Iterator[list[Path]]:
    folders = [root]
    for _ in range(_DEEPEST + 1):
        listed = [_contents(folder, is_root=folder == root) for folder in folders]
        yield [file for files, _ in listed for file in files]
        folders = [folder for _, inner in listed for folder in inner]


def _contents(folder: Path, *, is_root: bool) -> tuple[list[Path], list[Path]]:
    """The folder's possible tables, and its folders."""
    _, inner, names = next(os.walk(folder), ("", [], []))
    if not is_root and _WORKSPACE_MARKS & set(names):
        return [], []
    # A file with a photo's own name is about that photo alone.
    stems = {name.rpartition(".")[0] for name in names if is_photo_name(name)}
    tables = [
        folder / name
        for name in sorted(names)
        if name.lower().endswith(_SUFFIXES)
        and not (_NO_TABLE.fullmatch(name) or is_split_list(folder / name))
        and name.rpartition(".")[0] not in stems
    ]
    return tables, [folder / name for name in sorted(inner) if not is_side_folder(name)]


def _grouped(files: list[Path], folder: Path) -> list[list[Path]]:
    """Files belong together if their paths differ only in a split's name or a shard's number."""
    tables: dict[str, list[Path]] = {}
    for file in files:
        path = without_splits(_SHARD.sub("", file.relative_to(folder).as_posix().lower()))
        # An imagefolder has such a file in each of its folders.
        key = "metadata" if file.stem.lower() == "metadata" else re.sub(r"[\W_]+", "", path)
        tables.setdefault(key, []).append(file)
    return list(tables.values())
