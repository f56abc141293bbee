"""Photos, folders and descriptions from the command line, as sequences to write about."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from storyctl.data.photos import photos_in
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.camera_roll import camera_roll
from storyctl.records import Photo, Story
from storyctl.reporting import note
from storyctl.storage.predictions import Predictions
from storyctl.workspace import resolve, unresolve


def sequences_from(
    paths: Sequence[Path], *, pick: int | None = None, order: str | None = None
) -> list[Story]:
    """Make one sequence of the loose photos, and one of each folder.

    `order` is `time` or `name`. Without it, loose photos stay as given, and a folder goes by the
    time taken if every photo has one. `pick` keeps that many photos of each sequence.
    """
    for path in paths:
        if not path.exists():
            raise StoryctlError(f"There is no photo or folder at {path}.", hint="Check the path.")
    sequences = []
    if loose := [path for path in paths if not path.is_dir()]:
        photos = camera_roll(loose, None, pick=pick, order=order)
        sequences.append((photos[0], photos))
    for folder in dict.fromkeys(path for path in paths if path.is_dir()):
        sequences.append((folder, camera_roll(photos_in(folder), folder, pick=pick, order=order)))
    files = {file for _, photos in sequences for file in photos}
    uses = Counter(file.name for file in files)
    return [
        Story(
            id=_as_text(name),
            sentences=(),
            photos=tuple(Photo(_as_text(f.name if uses[f.name] == 1 else f), f) for f in photos),
        )
        for name, photos in sequences
    ]


def _as_text(name: str | Path) -> str:
    """An id is saved as UTF-8, which a file's name need not be."""
    return os.fsencode(unresolve(name)).decode(errors="backslashreplace")


Corrections = Sequence[str] | Mapping[str, str]
"""What `--describe` takes: `PHOTO=TEXT` texts, or a dictionary from photos to texts."""


def with_corrections(
    stories: Sequence[Story], saved: Path | None, typed: Corrections | None
) -> list[Story]:
    """The stories with the descriptions of the predictions `saved`, and over those the `typed`."""
    photos = list(dict.fromkeys(photo for story in stories for photo in story.photos))
    texts = _saved_texts(saved, photos) if saved else {}
    for name, text in _pairs(typed or ()):
        texts[_id_of(name, photos)] = text.strip()
    return [
        replace(
            s,
            photos=tuple(replace(p, description=texts.get(p.id, p.description)) for p in s.photos),
        )
        for s in stories
    ]


def _saved_texts(path: Path, photos: Sequence[Photo]) -> dict[str, str]:
    wanted = {photo.id for photo in photos}
    texts: dict[str, str] = {}
    for story in Predictions.read(path).stories:
        if story.descriptions is not None and len(story.descriptions) != len(story.photos):
            raise StoryctlError(
                f"{path}, story {story.id}: {counted(len(story.photos), 'photo')} but "
                f"{counted(len(story.descriptions), 'description')}.",
                hint='Keep one for each photo. An empty one ("") is written anew.',
            )
        for name, text in zip(story.photos, story.descriptions or (), strict=False):
            if name in wanted and text and texts.setdefault(name, text.strip()) != text.strip():
                raise StoryctlError(
                    f"{path}, story {story.id}: {name} has another description earlier on.",
                    hint="Correct it in every story that has this photo.",
                )
    if not texts:
        raise StoryctlError(
            f"{path} describes none of these photos.",
            hint="Name a file that `storyctl sample --output` saved for the same photos.",
        )
    note(f"Descriptions: {len(texts):,} from {path}.")
    return texts


def _pairs(typed: Corrections) -> list[tuple[str, str]]:
    if isinstance(typed, Mapping):
        pairs = [(str(name), text) for name, text in typed.items()]
    else:
        pairs = [
            line.partition("=")[::2] for line in ([typed] if isinstance(typed, str) else typed)
        ]
    for name, text in pairs:
        if not text.strip():
            raise StoryctlError(
                f"--describe {name} has no description.",
                hint='Write PHOTO=TEXT, as in --describe "2.jpg=A dog runs on a beach."',
            )
    return pairs


def _id_of(name: str, photos: Sequence[Photo]) -> str:
    """A photo is named by its id, its path, or a file name that no other has."""
    name = name.strip()
    found = {
        p.id
        for p in photos
        if name == p.id or (p.path and resolve(name).absolute() == p.path.absolute())
    }
    found = found or {p.id for p in photos if PurePath(p.id).name.casefold() == name.casefold()}
    if len(found) != 1:
        raise StoryctlError(
            f"--describe names {name}, which is {'ambiguous' if found else 'none of the photos'}.",
            hint=f"Use one of: {name_some(sorted(found) or [photo.id for photo in photos])}.",
        )
    return found.pop()
