"""Choosing the human stories that a prompt shows as examples."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from storyctl.data.dataset import DataOptions, open_dataset
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story, hold_out_album_of
from storyctl.reporting import note, quietly


def choose_examples(count: int, data: DataOptions, inputs: Sequence[Story]) -> list[Story]:
    """Training stories of the inputs' kind, each from an album of its own that no input shares.

    They are in a fixed random order, so that asking for more keeps the first ones.
    """
    path = data.path or Path("data")
    with quietly():
        dataset = open_dataset(path, reader_name=data.reader, columns=data.columns)
        dataset.photos()
    seen = {photo.id for story in inputs for photo in story.photos}
    albums = set(map(hold_out_album_of, inputs))
    are_paragraphs = all(len(story.photos) == 1 for story in inputs)
    by_album = {
        hold_out_album_of(story): story
        for story in (dataset.split("train") if "train" in dataset.splits else ())
        if story.sentences
        and (len(story.photos) == 1) == are_paragraphs
        and seen.isdisjoint(story.photo_ids)
    }
    names = sorted(by_album.keys() - albums, key=lambda name: (zlib.crc32(name.encode()), name))
    if len(names) < count:
        kind = "paragraphs" if are_paragraphs else "stories"
        raise StoryctlError(
            f"The train split of {path} has {kind} of {counted(len(names), 'other album')}, "
            f"which is too few for {counted(count, 'example')}.",
            hint="Lower --examples, or name a dataset with a train split in --data.",
        )
    chosen = [by_album[name] for name in names[:count]]
    note(f"Examples: {', '.join(story.id for story in chosen)}, from the train split of {path}.")
    return chosen
