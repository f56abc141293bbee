"""The records that readers, models and metrics pass to one another."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo. `id` is its name within its dataset, and `description` says what it shows.

    `path` is None when no file is known.
    """

    id: str
    path: Path | None = None
    description: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    """A text about some photos, by a person or by a model.

    A story has one sentence a photo; a paragraph has one photo and several sentences. `photos`
    is empty where a file does not name them.
    """

    id: str
    sentences: tuple[str, ...]
    photos: tuple[Photo, ...] = ()
    album: str | None = None
    split: str | None = None

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def photo_ids(self) -> tuple[str, ...]:
        return tuple(photo.id for photo in self.photos)


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sort key that puts `2` before `10`, for ids and file names."""
    parts = re.split(r"([0-9]+)", name.casefold())
    # Digits compare by length and then as text, because `int` refuses very long numbers.
    return [
        (len(digits := part.lstrip("0")), digits) if index % 2 else part
        for index, part in enumerate(parts)
    ], name
