"""The illustrated page: photos above their sentences, and the means to sort and search them."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import quote

from storyctl.comparison.marks import Sentence
from storyctl.errors import counted, name_some
from storyctl.files.atomic import write_text
from storyctl.output.rendering import SIDE, data_address, render
from storyctl.records import Photo
from storyctl.reporting import note, progress, warn

STORIES_AT_ONCE = 20
_PHOTOS_A_ROW = 6
# A smaller side makes a page of many photos about half as large.
_MANY_PHOTOS, _SMALLER_SIDE = 500, 320


@dataclass(frozen=True)
class Telling:
    """One system's or person's story on the page. `photos` is empty where they are not known."""

    system: str
    sentences: Sequence[Sentence]
    photos: Sequence[Photo]
    scores: Mapping[str, float | None] = field(default_factory=dict)


class Scene(NamedTuple):
    """The stories that tell the same photos, which are drawn together."""

    photos: Sequence[Photo]
    tellings: list[Telling]

    @property
    def rows(self) -> list[range]:
        """The places of the photos in each row."""
        count = max(1, len(self.photos))
        return [range(at, min(count, at + _PHOTOS_A_ROW)) for at in range(0, count, _PHOTOS_A_ROW)]


@dataclass(frozen=True)
class Illustrated:
    """One album, sequence or photo on the page, with the systems' stories and people's.

    Without `has_photos`, its photos are left out to keep the file small.
    """

    name: str
    tellings: Sequence[Telling]
    references: Sequence[Telling] = ()
    has_photos: bool = True

    @property
    def anchor(self) -> str:
        return f"story-{quote(without_folders(self.name), safe='', errors='backslashreplace')}"

    @property
    def scenes(self) -> list[Scene]:
        """Each sequence that a system tells, with its stories and then the first human one."""
        scenes: dict[tuple[str, ...], Scene] = {}
        for telling in self.tellings:
            scenes.setdefault(_ids(telling), Scene(telling.photos, [])).tellings.append(telling)
        for ids, scene in scenes.items():
            scene.tellings.extend(
                [human for human in self.references if ids and _ids(human) == ids][:1]
            )
        return sorted(scenes.values(), key=lambda scene: not scene.photos)


class Column(NamedTuple):
    """One score of a comparison. `is_minor` hides it beside stories until they are sorted by it."""

    title: str
    heading: str
    higher_is_better: bool | None
    is_minor: bool


class SummaryRow(NamedTuple):
    """A row of the table of scores. Each cell is a score, what follows it, and whether it is best.

    `system` is its place among every story's tellings, if its stories are on the page.
    """

    label: str
    cells: Sequence[tuple[str, str, bool]]
    system: int | None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The scores of a comparison. Stories are sorted by the column `ranking` at first."""

    systems: Sequence[str]
    columns: Sequence[Column]
    groups: Sequence[tuple[str, Sequence[SummaryRow]]]
    notes: Sequence[str]
    ranking: int


def write_page(
    path: Path,
    stories: Sequence[Illustrated],
    *,
    title: str,
    total: int,
    notes: Sequence[str] = (),
    summary: Summary | None = None,
    decimals: int = 1,
) -> None:
    """Write the page to `path`. `stories` are some of `total`."""
    photos = _Photos(stories)
    script = render("stories.js")
    sentences = [s for story in stories for telling in story.tellings for s in telling.sentences]
    marks = {mark for s in sentences for _, marks in s.spans for mark in marks.split()}
    page = render(
        "stories.html",
        title=title,
        stories=stories,
        without_folders=without_folders,
        notes=notes,
        summary=summary,
        decimals=decimals,
        photos=photos,
        marks=marks | {"stock" for sentence in sentences if sentence.elsewhere},
        at_once=STORIES_AT_ONCE,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)
    if photos.absent:
        absent = name_some(photos.absent, most=3)
        warn(f"The page lacks {absent}. Say where the photos are with --data.")
    more = " --html-stories N shows more." * (len(stories) < total)
    note(f"Saved a page of {counted(len(stories), 'story')} to {path}.{more}")


class _Photos:
    """A page's photos, numbered. Each is stored where it first appears; the script copies it."""

    def __init__(self, stories: Sequence[Illustrated]) -> None:
        wanted = [p for s in stories if s.has_photos for t in s.tellings for p in t.photos]
        files = {photo.path: photo for photo in wanted if photo.path}
        side = _SMALLER_SIDE if len(files) > _MANY_PHOTOS else SIDE
        numbers: dict[str, int] = {}
        self._numbers: dict[Path | None, int] = {}
        with progress("Shrinking photos", len(files)) as task:
            for file, photo in files.items():
                if address := data_address(photo, side):
                    self._numbers[file] = numbers.setdefault(address, len(numbers) + 1)
                task.advance()
        self._unwritten = {number: address for address, number in numbers.items()}
        self.absent = dict.fromkeys(photo.id for photo in wanted if not self.number(photo))

    def number(self, photo: Photo) -> int | None:
        return self._numbers.get(photo.path)

    def has_any(self, photos: Sequence[Photo]) -> bool:
        return any(map(self.number, photos))

    def take(self, number: int) -> str | None:
        """The photo's data, the first time that it is asked for."""
        return self._unwritten.pop(number, None)


def without_folders(name: str) -> str:
    """A name as a page may show it: a path that leads out of the workspace loses its folders."""
    # This kind of path is cut at either slash.
    path = PureWindowsPath(name)
    return (path.name or name) if path.root or path.parts[:1] in (("..",), ("~",)) else name


def _ids(telling: Telling) -> tuple[str, ...]:
    return tuple(photo.id for photo in telling.photos)
