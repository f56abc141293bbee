"""The illustrated page: photos above their sentences, a row for each system, and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from storyctl.errors import counted, name_some
from storyctl.files.atomic import write_text
from storyctl.pages.rendering import data_address, render
from storyctl.records import Photo
from storyctl.reporting import note, warn

_PHOTOS_A_ROW = 6


@dataclass(frozen=True)
class Telling:
    """One system's or person's story on the page, with its scores."""

    system: str
    sentences: Sequence[str]
    scores: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Illustrated:
    """One photo sequence on the page, with every story told about it."""

    name: str
    photos: Sequence[Photo]
    tellings: Sequence[Telling]

    @property
    def rows(self) -> list[range]:
        """The places of the photos in each row."""
        count = max(1, len(self.photos))
        return [range(at, min(count, at + _PHOTOS_A_ROW)) for at in range(0, count, _PHOTOS_A_ROW)]


def write_page(
    path: Path,
    stories: Sequence[Illustrated],
    *,
    total: int,
    table: Sequence[Sequence[str]] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write the page to `path`.

    `stories` are the first of `total`. The first row of `table` is its header.
    """
    address = cache(data_address)
    if len(stories) < total:
        notes = [*notes, f"The first {len(stories):,} of {total:,} stories."]
    page = render("stories.html", stories=stories, table=table, notes=notes, address=address)
    write_text(path, page)
    photos = dict.fromkeys(photo for story in stories for photo in story.photos)
    if absent := [photo.id for photo in photos if not address(photo)]:
        warn(f"The page lacks {name_some(absent, most=3)}. Say where the photos are with --data.")
    more = " --html-stories N shows more." * (len(stories) < total)
    note(f"Saved a page of {counted(len(stories), 'story')} to {path}.{more}")
