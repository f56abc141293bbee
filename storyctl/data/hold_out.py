"""A dataset's training and validation stories, with whole albums held out where it has none."""

import hashlib
from dataclasses import replace

from storyctl.data.dataset import DataOptions, Dataset
from storyctl.data.splits import canonical_split
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story, hold_out_album_of
from storyctl.reporting import note
from storyctl.storage.runs import DataRecord

_HELD_OUT_SPLIT = "held-out"


def plan_splits(
    dataset: Dataset,
    reading: DataOptions,
    *,
    split: str,
    validation_split: str,
    require_validation: bool,
    hold_out: float,
    max_sentences: int,
) -> DataRecord:
    """Choose a run's splits. Without a validation split, hold out a share of the albums."""
    train, validation = map(canonical_split, (split, validation_split))
    if train not in dataset.splits:
        raise StoryctlError(
            f"{dataset.path} has no {train} split.",
            hint=f"It has: {', '.join(dataset.splits)}. Choose one with --set train.split=NAME.",
        )
    stories = dataset.split(train)
    held_out = []
    if require_validation:
        # A split that the user named must be there.
        dataset.split(validation)
    if validation == train or validation not in dataset.splits:
        held_out = _albums_to_hold_out(stories, hold_out, dataset)
        validation = _HELD_OUT_SPLIT if validation == train else validation
    lengths = sorted(len(story.sentences) for story in stories if len(story.photos) == 1)
    return DataRecord(
        path=str(dataset.path.absolute()),
        reader=reading.reader,
        columns={str(part): name for part, name in reading.columns.items()},
        train_split=train,
        validation_split=validation,
        held_out=held_out,
        paragraph_sentences=min(lengths[len(lengths) // 2], max_sentences) if lengths else 1,
    )


def with_hold_out(dataset: Dataset, record: DataRecord) -> Dataset:
    """The dataset as the run saw it, with its held-out albums as the validation split."""
    if not record.held_out or record.validation_split in dataset.splits:
        return dataset
    held_out = set(record.held_out)
    stories = [
        replace(story, split=record.validation_split)
        if story.split == record.train_split and hold_out_album_of(story) in held_out
        else story
        for story in dataset.stories
    ]
    return replace(dataset, stories=stories)


def _albums_to_hold_out(stories: list[Story], share: float, dataset: Dataset) -> list[str]:
    # Ordered by hash and not by the seed, so that all runs on a dataset compare.
    albums = sorted(
        {hold_out_album_of(story) for story in stories},
        key=lambda album: hashlib.sha256(album.encode(errors="replace")).digest(),
    )
    if len(albums) < 2:
        raise StoryctlError(
            f"{dataset.path} has no validation split, and only one album to train on.",
            hint='Add stories about other photos, or some with "split": "val".',
        )
    # CIDEr needs two items.
    count = min(len(albums) - 1, max(2, round(share * len(albums))))
    note(f"No validation split: holding out {count:,} of {counted(len(albums), 'whole album')}.")
    return sorted(albums[:count])
