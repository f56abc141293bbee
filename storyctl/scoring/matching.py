"""Matches each prediction with the target that it is scored against."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.formats.story_file import StoryFile, sequence_id
from storyctl.records import Story, natural_key
from storyctl.scoring.reference_set import ReferenceSet


class _Key(NamedTuple):
    """One thing that a prediction and a human story may have in common."""

    of_prediction: Callable[[Story], Hashable]
    of_reference: Callable[[Story], Hashable]


_PHOTOS = _Key(lambda story: story.photo_ids or story.id, lambda story: story.photo_ids)
_STORY = _Key(lambda story: story.id, lambda story: story.id)
_ALBUM = _Key(lambda story: story.album or story.id, lambda story: story.album or story.id)
_PHOTO_NAMES = _Key(lambda story: story.id, lambda story: sequence_id(story.photo_ids))


@dataclass(frozen=True, kw_only=True)
class Matching:
    """One file's predictions, matched with their targets.

    `stories` is keyed by target. `by_file_order` means that no story id could break a tie.
    """

    stories: dict[str, Story]
    unknown: list[str]
    passed_over: int
    by_file_order: bool


def matched_references(predictions: Sequence[Story], references: Sequence[Story]) -> list[Story]:
    """The human stories that some prediction names."""
    key = _best_key(predictions, references)
    named = set(map(key.of_prediction, predictions))
    return [story for story in references if key.of_reference(story) in named]


def match(file: StoryFile, references: ReferenceSet) -> Matching:
    """Match a file's predictions with the targets.

    Of several stories for one target, take the lowest story id, or else the file's first.
    """
    key = _best_key(file.stories, references.stories)
    protocol = references.protocol
    if not (protocol.unit == "album" and file.albums_may_repeat and _are_albums(key, references)):
        _refuse_repeats(file)
    index: dict[Hashable, tuple[str, Story]] = {}
    for name, target in references.targets.items():
        for passage in target.references:
            story = passage.story
            known, _ = index.setdefault(key.of_reference(story), (name, story))
            if known != name and key is _ALBUM:
                raise StoryctlError(
                    f"{file.name} names albums, but {protocol.name} scores photo sequences, "
                    f"and album {story.album} has several.",
                    hint="Use --protocol vist-album, or name each prediction by its story id.",
                )

    candidates: dict[str, list[tuple[tuple[str, ...], Story]]] = {}
    unknown = []
    for story in file.stories:
        if (found := index.get(key.of_prediction(story))) is None:
            unknown.append(story.id)
            continue
        name, human = found
        if key is not _ALBUM or _has_one_sequence(references, name):
            story = replace(story, photos=human.photos or story.photos)
        candidates.setdefault(name, []).append((_story_ids(story, human, key), story))
    contested = [rivals for rivals in candidates.values() if len(rivals) > 1]
    for rivals in contested:
        rivals.sort(key=lambda rival: [natural_key(name) for name in rival[0]])
    return Matching(
        stories={name: rivals[0][1] for name, rivals in candidates.items()},
        unknown=list(dict.fromkeys(unknown)),
        passed_over=sum(len(rivals) - 1 for rivals in contested),
        by_file_order=any(rivals[0][0] == rivals[1][0] for rivals in contested),
    )


def targets_of(
    stories: Sequence[Story], references: ReferenceSet
) -> list[tuple[str, Story] | None]:
    """Each story's target, and the story with its photos. Many may answer for one target."""
    key = _best_key(stories, references.stories)
    index = {
        key.of_reference(passage.story): (name, passage.story)
        for name, target in references.targets.items()
        for passage in target.references
    }
    found = ((story, index.get(key.of_prediction(story))) for story in stories)
    return [
        (hit[0], story if key is _ALBUM else replace(story, photos=hit[1].photos or story.photos))
        if hit
        else None
        for story, hit in found
    ]


def _best_key(predictions: Sequence[Story], references: Sequence[Story]) -> _Key:
    # A file is matched in one way throughout, because VIST has a story and an album with one id.
    def hits(key: _Key) -> int:
        known = set(map(key.of_reference, references))
        return sum(key.of_prediction(story) in known for story in predictions)

    return max((_PHOTOS, _STORY, _ALBUM, _PHOTO_NAMES), key=hits)


def _are_albums(key: _Key, references: ReferenceSet) -> bool:
    return key is _ALBUM or not any(story.album or story.photos for story in references.stories)


def _has_one_sequence(references: ReferenceSet, name: str) -> bool:
    return len({passage.story.photo_ids for passage in references.targets[name].references}) == 1


def _story_ids(prediction: Story, human: Story, key: _Key) -> tuple[str, ...]:
    """What ranks a prediction among its rivals; nothing, where only its album is known."""
    if key is not _ALBUM:
        return human.id, prediction.id
    is_named = prediction.id not in (_ALBUM.of_reference(human), sequence_id(prediction.photo_ids))
    return (prediction.id,) if is_named else ()


def _refuse_repeats(file: StoryFile) -> None:
    if repeated := _repeated(story.id for story in file.stories):
        raise StoryctlError(
            f"{file.name} has {counted(len(repeated), 'duplicate id')}: {name_some(repeated)}.",
            hint="Keep one prediction for each id.",
        )


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
