"""A run's own splits: the albums that it holds out, and the record of what it has seen.

Whatever the dataset says later, a run is not validated or tested on what it learnt from.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from storyctl.data.columns import UnclearTableError
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.splits import canonical_split, draw_of, file_name, groups_of
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.manifest import Manifest
from storyctl.files.stamps import Stamp, stamp_of
from storyctl.processes import main_only
from storyctl.records import Photo, Story, hold_out_album_of
from storyctl.reporting import note, quietly, warn
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import DataRecord, Run

HELD_OUT_SPLIT = "held-out"

Stamper = Callable[[Photo], Stamp | None]


def _stamp(photo: Photo) -> Stamp | None:
    return stamp_of(photo.path)


class _SeenFile(Manifest):
    FORMAT: ClassVar[str] = "storyctl-seen"
    VERSION: ClassVar[int] = 1

    trained: list[str]
    validated: list[str]


@dataclass(frozen=True)
class Seen:
    """The albums and photos that a run and its parents trained and validated on, as hashes.

    An album is known by its name, and a photo by its content. With `by_name`, which holds in the
    run's own dataset, a photo is known by its file's name too. Elsewhere `7.jpg` is any photo.
    """

    trained: Set[str] = frozenset()
    validated: Set[str] = frozenset()
    by_name: bool = True

    def after(
        self,
        dataset: Dataset,
        training: Sequence[Story],
        validation: Sequence[Story] = (),
        stamp: Stamper = _stamp,
    ) -> "Seen":
        """This record, once the run has also used these stories of the dataset."""
        apart, grown = dataset.stories, []
        for before, used in ((self.trained, training), (self.validated, validation)):
            apart = self._without(_apart_from(used, apart), before, cache(stamp))
            # What they share with stories that the dataset sets apart cannot tell them from those:
            # a name such as `1.jpg` in every folder, or a photo that VIST has in two albums.
            (marks := _marks(used, stamp)).update(before)
            marks -= _marks(apart, stamp)
            grown.append(marks)
        return Seen(grown[0], grown[1])

    def not_trained_on(self, stories: Sequence[Story], stamp: Stamper = _stamp) -> list[Story]:
        return self._without(stories, self.trained, cache(stamp))

    def never_used(self, stories: Sequence[Story]) -> list[Story]:
        return self._without(stories, self.trained | self.validated, cache(_stamp))

    @main_only
    def save(self, run: Run) -> None:
        stored = _SeenFile(trained=sorted(self.trained), validated=sorted(self.validated))
        stored.write(run.seen_file, indent=None)

    def _without(self, stories: Sequence[Story], marks: Set[str], stamp: Stamper) -> list[Story]:
        """The stories of the albums that have none of these marks."""
        seen = {
            hold_out_album_of(story)
            for story in (stories if marks else ())
            if not marks.isdisjoint(_marks([story], stamp, by_name=self.by_name))
        }
        return [story for story in stories if hold_out_album_of(story) not in seen]


class SplitChoice(NamedTuple):
    """The `train` settings that choose splits. `is_named` if the user named `validation_split`."""

    split: str
    validation_split: str
    is_named: bool
    hold_out: float
    max_sentences: int


@dataclass(frozen=True, kw_only=True)
class Splits:
    """A run's stories. `dataset` is split as the run sees it, and `seen` is its parent's."""

    dataset: Dataset
    record: DataRecord
    training: list[Story]
    validation: list[Story]
    seen: Seen


def plan_splits(
    dataset: Dataset, reading: DataOptions, choice: SplitChoice, parent: Run | None
) -> Splits:
    """Choose a run's stories. A warm start keeps any splits that were made for its parent."""
    if parent is None:
        return _planned(dataset, reading, choice, Seen(), is_ranked=False)
    is_ranked = _was_ranked(parent, dataset)
    dataset = _ranked_for(parent, dataset) if is_ranked else dataset
    return _planned(dataset, reading, choice, seen_by(parent, dataset), is_ranked=is_ranked)


def earlier_splits(dataset: Dataset, reading: DataOptions, choice: SplitChoice) -> Iterator[Splits]:
    """The stories that an earlier release may have chosen under these settings."""
    versions = [] if dataset.has_made_splits else [dataset]
    versions += [_ranked(dataset)] if _may_be_ranked(dataset) else []
    for version in versions:
        try:
            with quietly():
                splits = _planned(version, reading, choice, None, is_ranked=True)
        except StoryctlError:
            continue
        yield splits


def as_split_for(run: Run, dataset: Dataset) -> Dataset:
    """The dataset with the splits that were made for the run, and its held-out albums."""
    ranked = _ranked_for(run, dataset) if _was_ranked(run, dataset) else dataset
    return _with_hold_out(ranked, run.manifest.data)


def stories_for(run: Run, dataset: Dataset, split: str) -> list[Story]:
    """The stories of a split that the run may be judged on. Its training split is left whole."""
    record, stories = run.manifest.data, dataset.split(split)
    if split != record.validation_split and split in (record.train_split, "train"):
        return stories
    seen, is_validation = seen_by(run, dataset), split in (record.validation_split, "val")
    kept = seen.not_trained_on(stories) if is_validation else seen.never_used(stories)
    reason = f"{run.path} was trained{'' if is_validation else ' or validated'} on"
    return _reported(stories, kept, split, reason)


def seen_by(run: Run, dataset: Dataset) -> Seen:
    """What the run has seen. For a run of an earlier release, this has to be worked out."""
    path, is_own = run.dataset_path(), _is_own(run, dataset)
    if run.seen_file.is_file():
        stored = _SeenFile.read(run.seen_file)
        # An export keeps only the last part of its dataset's path, which may be anyone's.
        by_name = is_own and path is not None and Path(run.manifest.data.path).is_absolute()
        return Seen(frozenset(stored.trained), frozenset(stored.validated), by_name)
    record, own = run.manifest.data, dataset
    with quietly():
        if path and not is_own:
            try:
                own = open_unasked(path, reader_name=record.reader, columns=record.columns)
            except StoryctlError:
                # Whatever lies there now is not what the run learnt from.
                return Seen()
        own, parent = as_split_for(run, own), run.parent()
    training, validation = (
        [story for story in own.stories if story.split == split]
        for split in (record.train_split, record.validation_split)
    )
    before = seen_by(parent, own) if parent and parent.path != run.path else Seen()
    stamp = (lambda _: None) if is_own else _stamp
    seen = before.after(own, training, validation + _validated_by(run), stamp)
    return replace(seen, by_name=is_own)


def _planned(
    dataset: Dataset,
    reading: DataOptions,
    choice: SplitChoice,
    seen: Seen | None,
    *,
    is_ranked: bool,
) -> Splits:
    """With no `seen`, validation is not checked against training, as in earlier releases."""
    train, val = map(canonical_split, (choice.split, choice.validation_split))
    if dataset.has_made_splits and "train" not in dataset.splits and train == "train":
        raise StoryctlError(
            f"No album of {dataset.path} was drawn for training.",
            hint="Add albums, or give the table a split column. If each folder's photos have the "
            "same names, add --set data.columns.album=folder.",
        )
    if train not in dataset.splits:
        raise StoryctlError(
            f"{dataset.path} has no {train} split.",
            hint=f"It has: {', '.join(dataset.splits)}. Choose one with --set train.split=NAME.",
        )
    stories, held_out = dataset.split(train), []
    # A split that the user named must be there.
    listed = (
        dataset.split(val) if val != train and (choice.is_named or val in dataset.splits) else []
    )
    validation = listed if seen is None else seen.not_trained_on(_apart_from(stories, listed))
    if validation or (listed and choice.is_named):
        _reported(listed, validation, val, "this run or its parent is trained on")
    else:
        held_out = _albums_to_hold_out(stories, choice.hold_out, dataset, seen)
        val = HELD_OUT_SPLIT if val in dataset.splits else val
    lengths = sorted(len(story.sentences) for story in stories if len(story.photos) == 1)
    record = DataRecord(
        path=str(dataset.path.absolute()),
        reader=reading.reader,
        columns={**reading.columns, **dataset.columns},
        shared_albums=reading.shared_albums,
        limit=reading.limit,
        train_split=train,
        validation_split=val,
        held_out=held_out,
        has_ranked_splits=is_ranked,
        paragraph_sentences=min(lengths[len(lengths) // 2], choice.max_sentences) if lengths else 1,
    )
    dataset = _with_hold_out(dataset, record)
    return Splits(
        dataset=dataset,
        record=record,
        training=dataset.split(train),
        validation=validation or dataset.split(val),
        seen=seen or Seen(),
    )


def _albums_to_hold_out(
    stories: list[Story], share: float, dataset: Dataset, seen: Seen | None
) -> list[str]:
    """Whole albums, and of those only ones that a parent has not trained on."""
    albums = list(map(hold_out_album_of, stories))
    # Stories without an album go with all those that share a photo with them.
    linked = [replace(story, photos=()) if story.album else story for story in stories]
    groups: dict[str, set[str]] = {}
    for group, album in zip(albums if seen is None else groups_of(linked), albums, strict=True):
        groups.setdefault(group, set()).add(album)
    if len(groups) < 2:
        raise StoryctlError(
            f"{dataset.path} has no validation split, and only one album to train on.",
            hint='Add stories about other photos, or some with "split": "val". Stories that name '
            "no album count as one if shared photos link them.",
        )
    unseen = set(map(hold_out_album_of, seen.not_trained_on(stories) if seen else stories))
    # Ordered by hash and not by the seed, so that all runs on a dataset compare.
    free = sorted((g for g in groups.values() if g <= unseen), key=lambda g: draw_of(min(g)))
    if not free:
        raise StoryctlError(
            f"The run that this one starts from was trained on every album of {dataset.path} that "
            "could serve for validation.",
            hint="Add albums that it has not seen. If these only have the same names as its "
            "albums, rename them.",
        )
    # CIDEr needs two items.
    chosen = free[: min(len(groups) - 1, max(2, round(share * len(groups))))]
    whole = counted(len(groups), "whole album")
    note(f"No validation split: holding out {len(chosen):,} of {whole}.")
    return sorted(album for group in chosen for album in group)


def _with_hold_out(dataset: Dataset, record: DataRecord) -> Dataset:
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


def _apart_from(used: Sequence[Story], stories: Sequence[Story]) -> list[Story]:
    """The stories of other albums, or, where they name none, those about other photos."""
    albums, photos = {s.album for s in used}, {photo for s in used for photo in s.photo_ids}
    return [
        story
        for story in stories
        if (story.album not in albums if story.album else photos.isdisjoint(story.photo_ids))
    ]


def _marks(stories: Sequence[Story], stamp: Stamper, *, by_name: bool = True) -> set[str]:
    def names() -> Iterator[str]:
        yield from {f"album {story.album}" for story in stories if story.album}
        for photo in {photo.id: photo for story in stories for photo in story.photos}.values():
            if found := stamp(photo):
                yield f"file {found.size} {found.digest}"
            if by_name or not found:
                yield from (f"photo {name}" for name in {photo.id, file_name(photo.id)})

    return {hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16] for name in names()}


def _reported(stories: list[Story], kept: list[Story], split: str, reason: str) -> list[Story]:
    """Tell of the stories that were not `kept`, and refuse a split that has none left."""
    if len(kept) == len(stories):
        return kept
    albums = set(map(hold_out_album_of, stories)) - set(map(hold_out_album_of, kept))
    lost = name_some(sorted(albums), most=3)
    if not kept:
        raise StoryctlError(
            f"The {split} split has only albums or photos that {reason}: {lost}.",
            hint="Add others to it. If these albums only have the same names, rename them.",
        )
    count = f"{len(stories) - len(kept):,} of {counted(len(stories), f'{split} story')}"
    warn(f"Left out {count}, whose albums or photos {reason}: {lost}.")
    return kept


def _is_own(run: Run, dataset: Dataset) -> bool:
    """Whether this is the run's dataset, by its file or its folder. One that is gone has moved."""
    if (path := run.dataset_path()) is None:
        return True
    own, this = path.resolve(), dataset.path.resolve()
    return own in (this, this.parent) or own.parent == this


# Earlier releases made splits by ranking all groups, and their runs keep those splits.


def open_unasked(path: Path, *, columns: Mapping[str, str], **reading: Any) -> Dataset:
    """Open a dataset as earlier releases did, which passed over what is unclear in a table."""
    try:
        return open_dataset(path, columns=columns, **reading)
    except UnclearTableError as error:
        if error.as_it_stands.keys() <= columns.keys():
            raise
        return open_unasked(path, columns={**error.as_it_stands, **columns}, **reading)


def _may_be_ranked(dataset: Dataset) -> bool:
    return dataset.has_made_splits or list(dataset.splits) == ["train"]


def _was_ranked(run: Run, dataset: Dataset) -> bool:
    record = run.manifest.data
    had_val = not record.held_out or record.validation_split == HELD_OUT_SPLIT
    is_made = dataset.has_made_splits or (had_val and _may_be_ranked(dataset))
    return record.has_ranked_splits and is_made and _is_own(run, dataset)


def _ranked(dataset: Dataset, val: tuple[float, float] | None = None) -> Dataset:
    """The tenth of the groups with the lowest draws is `test`, and the next tenth is `val`.

    `val` gives the lowest and the highest draw of that split instead.
    """
    draws = list(map(draw_of, groups_of(dataset.stories)))
    order = sorted(set(draws))
    count = min(len(order) // 3, max(2, round(0.1 * len(order))))
    low, high = val or ((order[count], order[2 * count - 1]) if count else (-1, -1))
    stories = [
        replace(story, split="test" if draw < low else "val" if draw <= high else "train")
        for story, draw in zip(dataset.stories, draws, strict=True)
    ]
    return replace(dataset, stories=stories, has_made_splits=True)


def _ranked_for(run: Run, dataset: Dataset) -> Dataset:
    """Albums may have come and gone since. The run's validation stories show where its cuts lay."""
    record = run.manifest.data
    if record.held_out and record.validation_split != HELD_OUT_SPLIT:
        return _ranked(dataset, (-1, -1))
    if run.seen_file.is_file():
        return _ranked(dataset)
    validated = _validated_by(run) if record.validation_split == "val" else []
    if not validated:
        warn(f"{run.path} did not record its albums, so {dataset.path} is taken to be unchanged.")
        return _ranked(dataset)
    albums = set(map(hold_out_album_of, dataset.stories))
    ids = {photo for story in dataset.stories for photo in story.photo_ids}
    names = set(map(file_name, ids))
    lost = [
        (p, s.album) for s in validated if hold_out_album_of(s) not in albums for p in s.photo_ids
    ]
    if moved := [p for p, album in lost if p in ids or (not album and file_name(p) in names)]:
        raise StoryctlError(
            f"{run.path} is from a release that split photos by their paths and albums, and those "
            f"have changed since: {name_some(sorted(set(moved)), most=3)}.",
            hint="Put the photos back and repeat its `storyctl train` command once, which records "
            "what it learnt from. If it took each row for a caption, add "
            "--set data.columns.album=none --set data.columns.position=none.",
        )
    draws = list(map(draw_of, groups_of(validated)))
    return _ranked(dataset, (min(draws), max(draws)))


def _validated_by(run: Run) -> list[Story]:
    for file in (run.predictions_file, run.stage_predictions_file("mle")):
        with suppress(StoryctlError):
            return [stored.story() for stored in Predictions.read(file).references]
    return []
