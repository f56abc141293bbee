"""Opening a dataset with whichever reader recognises it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from storyctl import registry
from storyctl.contracts.reader import Reader
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import listing_reads
from storyctl.formats.fields import canonical_split
from storyctl.options import Options
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn


class DataOptions(Options):
    """The `data` settings. `reader` is detected from the path unless it is named."""

    path: Path | None = None
    reader: str | None = None
    bad_photos: Literal["skip", "stop"] = "skip"


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A dataset's stories, each with its split. `protocol` is the one that its reader names.

    `files` are those that the stories were read from, without the photos.
    """

    path: Path
    protocol: str | None
    stories: list[Story]
    files: tuple[Path, ...] = ()

    @property
    def splits(self) -> Counter[str]:
        return Counter(story.split or "train" for story in self.stories)

    def photos(self) -> list[Photo]:
        """Each photo once, in order of first use. Texts without photos are refused."""
        if bare := [story.id for story in self.stories if not story.photos]:
            raise StoryctlError(
                f"{self.path} names no photos for {name_some(bare)}.",
                hint='Give every text a "photos" list.',
            )
        return list({photo.id: photo for story in self.stories for photo in story.photos}.values())

    def stories_with(self, photos: Collection[Photo]) -> dict[Photo, list[str]]:
        """The ids of the stories that each of these photos is in."""
        found: dict[Photo, list[str]] = {photo: [] for photo in photos}
        for story in self.stories if found else ():
            for photo in found.keys() & story.photos:
                found[photo].append(story.id)
        return found

    def split(self, name: str) -> list[Story]:
        name = canonical_split(name)
        if name not in self.splits:
            raise StoryctlError(
                f"{self.path} has no {name} split.", hint=f"It has: {', '.join(self.splits)}."
            )
        return [story for story in self.stories if story.split == name]


def open_dataset(path: Path, *, reader_name: str | None = None) -> Dataset:
    """Read `path`. Texts that name no split are training data."""
    path = path.expanduser()
    if not path.exists():
        link = f", which links to {path.readlink()}" if path.is_symlink() else ""
        raise StoryctlError(
            f"There is no dataset at {path}{link}.",
            hint="Pass --data PATH, or link your dataset to `data` in this folder.",
        )
    name = reader_name or detect_reader(path)
    if name is None:
        names = ", ".join(entry.name for entry in registry.available("reader"))
        raise StoryctlError(
            f"No reader recognises {path} (tried: {names}).",
            hint="Name VIST's folder, which holds sis/train.story-in-sequence.json, Stanford's, "
            "which holds paragraphs_v1.json, COCO's captions, or a .jsonl file "
            "with id, split, photos and sentences on each line.",
        )
    with registry.plugin_errors("reader", name), listing_reads() as files:
        reader: Reader = registry.load("reader", name)()
        read = reader.read(path)
    unsplit = [story.id for story in read if not story.split]
    if 0 < len(unsplit) < len(read):
        warn(f"{path} names no split for {name_some(unsplit)}, so they count as training data.")
    stories = [story if story.split else replace(story, split="train") for story in read]
    if not stories:
        raise StoryctlError(f"{path} holds no stories.", hint="Check the path.")
    dataset = Dataset(path=path, protocol=reader.protocol, stories=stories, files=(path, *files))
    sizes = ", ".join(f"{count:,} {split}" for split, count in dataset.splits.items())
    note(f"Data: {path}, read as {name}; {counted(len(stories), 'story')} ({sizes}).")
    return dataset


def detect_reader(path: Path) -> str | None:
    """The first reader that recognises `path`. Other packages' readers are asked last."""
    for entry in registry.available("reader"):
        try:
            with registry.plugin_errors("reader", entry.name, os_errors=True):
                if registry.load("reader", entry.name).detect(path):
                    return entry.name
        except StoryctlError as error:
            warn(error.message)
    return None
