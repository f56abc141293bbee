"""Any table of photos and texts as a dataset. Its rows are read as the scorer reads them."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from storyctl.data.detect import parse_stories
from storyctl.data.documents import read_document
from storyctl.data.photo_files import find_photos
from storyctl.data.photo_search import PhotoFinder
from storyctl.data.sampled_columns import AmbiguousColumnsError, is_prose
from storyctl.data.splits import split_called, split_named_by, with_made_splits
from storyctl.data.story_file import LINES_FORMAT, sequence_id
from storyctl.data.table_files import tables_in
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Photo, Story
from storyctl.reporting import note, quietly, warn
from storyctl.text.preparation import sentences_of


def read_tables(path: Path, columns: Mapping[str, str] | None = None) -> list[Story]:
    """The stories of a table, or of the one in a folder, with their photos' files and splits."""
    # A workspace's `data` may be a link to the file.
    path = path if path.is_dir() or path.suffix else path.resolve()
    root = path if path.is_dir() else path.parent

    def is_table(file: Path) -> bool:
        # A slip in a column's name must not hide the table.
        return _tells_of_photos(file, None) or bool(columns and _tells_of_photos(file, columns))

    files = tables_in(root, is_table) if path.is_dir() else [path]
    stories = [story for file in files for story in _stories_in(file, root, columns)]
    stories = _with_own_ids(_aligned(_with_files(stories, root), path))
    if any(story.split for story in stories) or not all(story.photos for story in stories):
        return stories
    folders = [split_called(story.photo_ids[0].rpartition("/")[0].split("/")) for story in stories]
    if all(folders):
        note(f"{path}: the splits are those of the photos' folders.")
        return [replace(s, split=split) for s, split in zip(stories, folders, strict=True)]
    note(f"{path} has no splits, so seeded ones are made that keep each album together.")
    return with_made_splits(stories)


def _tells_of_photos(file: Path, columns: Mapping[str, str] | None) -> bool:
    try:
        with quietly():
            document = read_document(file)
            if isinstance(document, dict) and str(document.get("format")).startswith("storyctl-"):
                return False
            stories = parse_stories(document, file, "dataset", columns).stories
    except StoryctlError as error:
        return isinstance(error, AmbiguousColumnsError)
    return any(story.photos and is_prose(story.text) for story in stories)


def _stories_in(file: Path, root: Path, columns: Mapping[str, str] | None) -> list[Story]:
    read = parse_stories(read_document(file, unpack_photos=True), file, "dataset", columns)
    if read.format == LINES_FORMAT:
        raise StoryctlError(
            f"{file} is not a table of photos and texts.",
            hint="Write a photo's name, a tab and its text on each line.",
        )
    inner = file.relative_to(root)
    split = split_named_by([file.name, *inner.parent.parts[::-1]])
    if file.stem.lower() == "metadata":
        split = split or split_called([file.absolute().parent.name])
    if split and not any(story.split for story in read.stories):
        note(f"{file}: the {split} split, by its path.")
    finder = PhotoFinder()

    @cache
    def located(photo: Photo) -> Photo:
        if (
            photo.path
            or "://" in photo.id
            or not _is_file(at := finder.find(file.parent / photo.id))
        ):
            return photo
        # Each split's folder may have its own 1.jpg.
        name = posixpath.normpath(posixpath.join(inner.parent.as_posix(), photo.id))
        return replace(photo, id=name, path=at)

    stories = [_about(story, tuple(map(located, story.photos))) for story in read.stories]
    return [story if story.split else replace(story, split=split) for story in stories]


def _is_file(path: Path) -> bool:
    # Unlike `Path.is_file`, this takes a name that is too long for an absent one.
    return os.path.isfile(path)  # noqa: PTH113


def _about(story: Story, photos: tuple[Photo, ...]) -> Story:
    """The story with these photos. One that is named after its photos follows their names."""
    if story.photos and story.id == sequence_id(story.photo_ids):
        story = replace(story, id=sequence_id([photo.id for photo in photos]))
    return replace(story, photos=photos)


def _with_files(stories: Sequence[Story], root: Path) -> list[Story]:
    photos = dict.fromkeys(photo for story in stories for photo in story.photos)
    # Where a folder holds its other photos, one that is absent is not some namesake elsewhere.
    present = {posixpath.dirname(photo.id) for photo in photos if photo.path} - {""}
    sought = [p.id for p in photos if not p.path and posixpath.dirname(p.id) not in present]
    found = find_photos(sought, root)
    homes: dict[str, Path] = {}

    @cache
    def located(photo: Photo) -> Photo:
        path = photo.path or found.get(photo.id)
        # Parquet files may hold different photos under one name.
        if path and homes.setdefault(photo.id, path) != path:
            return replace(photo, id=f"{path.name[:16]}/{photo.id}", path=path)
        return replace(photo, path=path)

    return [_about(story, tuple(map(located, story.photos))) for story in stories]


def _aligned(stories: Sequence[Story], path: Path) -> list[Story]:
    """The stories that have a sentence for each photo, or are paragraphs about one."""
    has_photos = any(story.photos for story in stories)
    kept, unfit = [], []
    for story in map(_in_sentences, stories):
        count, told = len(story.photos), [text for text in story.sentences if text.strip()]
        if not told and count and (story.split == "test" or story.photos[0].description):
            kept.append(replace(story, sentences=()))
        elif told and count <= 1 and bool(count) == has_photos:
            kept.append(replace(story, sentences=tuple(told)))
        elif told and count == len(told) == len(story.sentences):
            kept.append(story)
        else:
            unfit.append(
                f"{story.id} ({counted(count, 'photo')}, {counted(len(told), 'sentence')})"
            )
    problem = f"photos and sentences do not line up: {name_some(unfit, most=3)}"
    if not kept:
        raise StoryctlError(
            f"{path}: in every story, {problem}.",
            hint="Give each photo its text, in a row, a column or a line of the cell of its own.",
        )
    if unfit:
        warn(
            f"{path}: left out {len(unfit):,} of {counted(len(stories), 'story')} whose {problem}."
        )
    return kept


def _in_sentences(story: Story) -> Story:
    if len(story.sentences) != 1:
        return story
    lines = [line.strip() for line in story.text.splitlines() if line.strip()]
    parts = lines if len(lines) == len(story.photos) > 1 else sentences_of(story.text)
    return replace(story, sentences=tuple(parts))


def _with_own_ids(stories: Sequence[Story]) -> list[Story]:
    """The first text with an id keeps it, and the others get `ID-2`, `ID-3` and so on."""
    taken, uses = {story.id for story in stories}, Counter[str]()
    named = []
    for story in stories:
        uses[story.id] += 1
        while uses[story.id] > 1 and f"{story.id}-{uses[story.id]}" in taken:
            uses[story.id] += 1
        taken.add(name := story.id if uses[story.id] == 1 else f"{story.id}-{uses[story.id]}")
        named.append(replace(story, id=name))
    return named
