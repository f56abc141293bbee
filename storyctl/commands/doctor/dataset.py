"""Checks of a dataset: its counts, its bad photos, and what its splits share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, partial
from itertools import combinations

from storyctl.commands.doctor import Check
from storyctl.data.dataset import Dataset, without_shared_albums
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.photos import faults_of
from storyctl.files.stamps import stamp_of
from storyctl.records import Photo, Story

_MOST_BAD_PHOTOS = 200
# Shorter texts are alike by chance.
_FEWEST_WORDS = 15

_Marks = Callable[[Story], Iterable[tuple[Hashable, str]]]
"""What identifies some parts of a story, each with the name to show for it."""


def dataset_checks(dataset: Dataset, shared_albums: str) -> list[Check]:
    return [
        Check("data", "train, sample", partial(_counts, dataset, shared_albums)),
        Check("photos", "every story", partial(_photos, dataset), required=False),
        Check("overlap", "fair scores", partial(_overlap, dataset), required=False),
    ]


def _counts(dataset: Dataset, shared_albums: str) -> str:
    dataset, lines = without_shared_albums(dataset, shared_albums), []
    for split in dataset.splits:
        stories = dataset.split(split)
        counts = {
            "story": len(stories),
            "sentence": sum(len(story.sentences) for story in stories),
            "album": len({story.album for story in stories if story.album}),
            "photo": len({photo.id for story in stories for photo in story.photos}),
        }
        lines.append(f"{split}: " + ", ".join(counted(n, noun) for noun, n in counts.items() if n))
    return "\n".join(lines)


def _photos(dataset: Dataset) -> str:
    every = dataset.photos()
    photos = [p for p in every if not p.description or (p.path and p.path.exists())]
    if not (faults := faults_of(photos)):
        described = f", and {len(every) - len(photos):,} known only by their descriptions"
        return f"{counted(len(photos), 'photo')} decoded" + described * (len(photos) < len(every))
    touched = dataset.stories_with(faults)
    lines = [
        f"{photo.path or photo.id}: {reason} (stories {name_some(touched[photo])})"
        for photo, reason in faults.items()
    ]
    shown = f", the first {_MOST_BAD_PHOTOS} shown" if len(lines) > _MOST_BAD_PHOTOS else ""
    head = f"{len(faults):,} of {counted(len(photos), 'photo')} cannot be used{shown}:"
    raise StoryctlError(
        "\n".join([head, *lines[:_MOST_BAD_PHOTOS]]),
        hint="Replace them. Until then, `train` leaves out their stories.",
    )


def _overlap(dataset: Dataset) -> str:
    kinds: dict[str, _Marks] = {
        "album": lambda story: [(story.album, story.album)] if story.album else [],
        "photo": partial(_photo_marks, cache(_content)),
        "text": _text_marks,
    }
    if lines := [line for noun, marks in kinds.items() for line in _shared(dataset, noun, marks)]:
        raise StoryctlError(
            "\n".join(lines), hint="Keep each album, with its photos and texts, in one split."
        )
    return "no album, photo or text is in two splits"


def _shared(dataset: Dataset, noun: str, marks: _Marks) -> Iterator[str]:
    found: dict[str, dict[Hashable, str]] = defaultdict(dict)
    for story in dataset.stories:
        found[str(story.split)].update(marks(story))
    for (one, ours), (other, theirs) in combinations(found.items(), 2):
        names = [
            name if name == theirs[mark] else f"{name} = {theirs[mark]}"
            for mark, name in ours.items()
            if mark in theirs
        ]
        if names:
            yield f"{one} and {other} share {counted(len(names), noun)}: {name_some(names)}"


def _photo_marks(content: Callable[[Photo], Hashable], story: Story) -> list[tuple[Hashable, str]]:
    return [(content(photo), photo.id) for photo in story.photos]


def _content(photo: Photo) -> Hashable:
    """So a copy under another name is found too."""
    try:
        stamp = stamp_of(photo.path)
    except OSError:
        stamp = None
    return (stamp.size, stamp.digest) if stamp and stamp.size else photo.id


def _text_marks(story: Story) -> list[tuple[Hashable, str]]:
    words = story.text.casefold().split()
    return [(" ".join(words), f"story {story.id}")] if len(words) >= _FEWEST_WORDS else []
