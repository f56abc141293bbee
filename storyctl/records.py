"""The records that readers, models and metrics pass to one another, and how stories group."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".gif", ".bmp", ".tif", ".tiff", ".jfif", ".jpe", ".mpo"),
)
"""In order of preference, for a photo that exists under several endings."""

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo. `id` is its name within its dataset, and `description` says what it shows.

    `path` is None when no file is known.
    """

    id: str
    # Hashing paths is slow, and the id tells nearly all photos apart.
    path: Path | None = field(default=None, hash=False)
    description: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    """A text about some photos, by a person or by a model.

    A story has one sentence a photo; a paragraph has one photo and several sentences. `photos`
    is empty where a file does not name them. `about` is the owner's note on who, where and why, and
    `tone` says how the story should sound.
    """

    id: str
    sentences: tuple[str, ...]
    photos: tuple[Photo, ...] = ()
    album: str | None = None
    split: str | None = None
    about: str | None = None
    tone: str | None = None

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def photo_ids(self) -> tuple[str, ...]:
        return tuple(photo.id for photo in self.photos)


def sequence_of(story: Story) -> Hashable:
    """A key that stories share when they tell the same photos in the same order.

    Stories that name no photos are grouped by id, as in AREL's references.
    """
    return story.photo_ids or story.id


def album_of(story: Story) -> Hashable:
    """A key that the stories of one album share: its name, or else their photo sequence."""
    return story.album or sequence_of(story)


def hold_out_album_of(story: Story) -> str:
    """The name under which a story's album is held out for validation.

    It differs from `album_of` where no album is named. The order of the photos is ignored, so that
    a retelling in another order cannot leak into training, and stories without photos stay
    together. It is text because runs store it, and its hash decides which albums are held out.
    """
    return story.album or " ".join(sorted(story.photo_ids))


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sort key that puts `2` before `10`, for ids and file names."""
    parts = re.split(r"([0-9]+)", name.casefold())
    # Digits compare by length and then as text, because `int` refuses very long numbers.
    return [
        (len(digits := part.lstrip("0")), digits) if index % 2 else part
        for index, part in enumerate(parts)
    ], name
