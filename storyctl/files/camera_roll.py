"""An album as a camera leaves it: which files are one shot, their order, and which to tell."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from storyctl.errors import BadPhotoError, StoryctlError, counted, name_some
from storyctl.files.photos import open_photo, time_taken
from storyctl.records import PHOTO_SUFFIXES, natural_key
from storyctl.reporting import note, progress, warn

_ORDERS = ("time", "name")
_UNREAD_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".raw", ".rw2", ".rwl", ".srw", ".x3f", ".jp2", ".jxl", ".psd"),
}
"""Cameras' RAW formats, and other photo formats that storyctl does not read."""

_THREADS = 8
_LOOK_SIDE = 16
# Distances between looks, in levels of 255.
_COMPRESSION_NOISE, _WHOLLY_UNLIKE = 4, 50
# A night counts as one break in an album, and so does a camera whose clock is years out.
_LONGEST_BREAK = timedelta(hours=6)

Look = NDArray[np.float32]
"""A photo shrunk to a tiny square [side, side, 3], which is enough to tell scenes apart."""


class _Shot(NamedTuple):
    file: Path
    time: datetime | None


def camera_roll(
    files: Sequence[Path], folder: Path | None, *, pick: int | None, order: str | None
) -> list[Path]:
    """The photos to tell, of the `files` of a folder or of loose ones. Each choice is printed."""
    if order is not None and (order := order.lower()) not in _ORDERS:
        raise StoryctlError(f"--order cannot be {order}.", hint=f"Choose {' or '.join(_ORDERS)}.")
    if pick is not None and pick < 1:
        raise StoryctlError(f"--pick cannot be {pick}.", hint="Give a number from 1 up.")
    if folder:
        _check_folder(folder, files)
    name, shots = str(folder or "the loose photos"), _shots(_without_raw_twins(files))
    if order or folder:
        shots = _ordered(shots, order, name)
    if pick and pick < len(shots):
        total, shots = len(shots), _picked(shots, pick)
        chosen = name_some([shot.file.name for shot in shots], most=20)
        note(f"Picked {pick:,} of {total:,} from {name}: {chosen}.")
    return [shot.file for shot in shots]


def _check_folder(folder: Path, photos: Sequence[Path]) -> None:
    """Refuse a folder without photos, and name the pictures in it that cannot be read."""
    others = sorted(file for file in folder.iterdir() if _is_unread(file))
    unread = [file.name for file in _without_raw_twins([*photos, *others]) if _is_unread(file)]
    advice = f"storyctl does not read the format of {name_some(unread, most=3)}"
    if not photos:
        raise StoryctlError(
            f"There are no photos directly in {folder}.",
            hint=f"Export them as JPEG, since {advice}."
            if unread
            else "Name the folder that holds them. For a dataset, use --data.",
        )
    if unread:
        warn(f"Left out {counted(len(unread), 'photo')} of {folder}: {advice}. Export as JPEG.")


def _is_unread(file: Path) -> bool:
    return file.suffix.lower() in _UNREAD_SUFFIXES and not file.name.startswith(".")


def _without_raw_twins(files: Sequence[Path]) -> list[Path]:
    readable = {_stem(file) for file in files if file.suffix.lower() in PHOTO_SUFFIXES}
    return [file for file in files if not (_is_unread(file) and _stem(file) in readable)]


def _stem(file: Path) -> tuple[Path, str]:
    """What the files of one shot share. Some converters add an ending, as in `1.HEIC.jpg`."""
    name = Path(unicodedata.normalize("NFC", file.name).casefold())
    while name.suffix in PHOTO_SUFFIXES or name.suffix in _UNREAD_SUFFIXES:
        name = Path(name.stem)
    return file.parent, name.name


def _shots(files: Sequence[Path]) -> list[_Shot]:
    """One shot for each file, except where it is another's picture in a less usual format."""
    shots = {file: _Shot(file, time_taken(file)) for file in files}
    namesakes = defaultdict(list)
    for file in sorted(shots, key=_format_rank):
        namesakes[_stem(file)].append(file)
    twins = []
    for group in namesakes.values():
        for place, file in enumerate(group):
            kept = (shots[other] for other in group[:place] if other in shots)
            if shot := next((shot for shot in kept if _is_same_shot(shot, shots[file])), None):
                # A converter may have dropped the date.
                twin = shots.pop(file)
                shots[shot.file] = shot._replace(time=shot.time or twin.time)
                twins.append(f"{file.name} is {shot.file.name}")
    if twins:
        note(f"A photo in two formats counts once: {name_some(twins, most=3)}.")
    return [shots[file] for file in files if file in shots]


def _format_rank(file: Path) -> int:
    suffix = file.suffix.lower()
    return PHOTO_SUFFIXES.index(suffix) if suffix in PHOTO_SUFFIXES else len(PHOTO_SUFFIXES)


def _is_same_shot(one: _Shot, other: _Shot) -> bool:
    clocks = [shot.time.replace(microsecond=0, tzinfo=None) for shot in (one, other) if shot.time]
    if len(set(clocks)) > 1:
        return False
    first, second = _look(one.file), _look(other.file)
    # A camera tones its formats differently, so files of one moment need be less alike.
    share = 0.6 if len(clocks) == 2 else 0.25
    return bool(_distance(first, second) < _COMPRESSION_NOISE + share * first.std())


def _ordered(shots: Sequence[_Shot], order: str | None, name: str) -> list[_Shot]:
    by_name = sorted(shots, key=lambda shot: natural_key(shot.file.name))
    if order == "name" or len(shots) == 1:
        return by_name
    if moments := _moments(by_name):
        note(f"Order of {name}: by the time taken. --order name goes by the files' names.")
        return [by_name[place] for place in sorted(range(len(shots)), key=moments.__getitem__)]
    undated = [shot.file.name for shot in by_name if not shot.time]
    reason = "no photo says when it was taken"
    if len(undated) < len(shots):
        reason = f"there is no time taken in {name_some(undated, most=3)}"
    if order == "time":
        raise StoryctlError(
            f"Cannot order {name} by time, since {reason}.",
            hint="Leave out the photos without one, or name the photos in the order that you want.",
        )
    note(f"Order of {name}: by name, since {reason}.")
    return by_name


def _moments(shots: Sequence[_Shot]) -> list[datetime] | None:
    """The shots' times on one clock, or None unless each has a time.

    A time without a zone is taken to be in the zone of the photo whose clock is nearest to it.
    """
    times = [shot.time for shot in shots if shot.time]
    if len(times) < len(shots):
        return None
    zones = {time.replace(tzinfo=None): time.tzinfo for time in times if time.tzinfo}

    def zoned(time: datetime) -> datetime:
        return time.replace(tzinfo=zones[min(zones, key=lambda clock: abs(clock - time))])

    return [zoned(time) if zones and not time.tzinfo else time for time in times]


def _picked(shots: Sequence[_Shot], count: int) -> list[_Shot]:
    """Choose a photo for each of `count` evenly spaced points of the album, from its ends inwards.

    It is the nearest photo, unless that is blank or resembles one that is already chosen.
    """
    with ThreadPoolExecutor(_THREADS) as pool, progress("Looking at photos", len(shots)) as task:
        found = []
        for look in pool.map(_look, (shot.file for shot in shots)):
            found.append(look)
            task.advance()
    looks = np.stack(found)
    positions = _positions(looks, _moments(shots))
    is_blank = looks.std(axis=(1, 2)).max(axis=1) < _COMPRESSION_NOISE
    points = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    novelty = np.ones(len(shots))
    chosen: list[int] = []
    for point in sorted(points, key=lambda point: -abs(point - 0.5)):
        merit = 2 * novelty - np.abs(positions - point) - is_blank
        merit[chosen] = -np.inf
        chosen.append(best := int(merit.argmax()))
        novelty = np.minimum(novelty, _unlikeness(looks, looks[best]))
    return [shots[place] for place in sorted(chosen)]


def _positions(looks: Look, moments: Sequence[datetime] | None) -> NDArray[np.float64]:
    """How far through the album each photo is, from 0 to 1, by change of scene and by time.

    A burst of like photos takes almost no room, however long it is.
    """
    steps = _unlikeness(looks[1:], looks[:-1]) + 1e-3
    steps /= steps.sum()
    breaks = [min(abs(b - a), _LONGEST_BREAK).total_seconds() for a, b in pairwise(moments or ())]
    if any(breaks):
        steps = (steps + np.divide(breaks, sum(breaks))) / 2
    return np.concatenate([[0], steps.cumsum()])


def _look(file: Path) -> Look:
    try:
        photo = open_photo(file, smallest_side=4 * _LOOK_SIDE)
    except BadPhotoError as error:
        raise StoryctlError(
            f"{file} cannot be used: {error.message}.", hint="Replace it, or leave it out."
        ) from None
    return np.asarray(photo.resize((_LOOK_SIDE, _LOOK_SIDE), Image.Resampling.BOX), np.float32)


def _distance(one: Look, other: Look) -> NDArray[np.float64]:
    return np.sqrt(np.square(one - other).mean(axis=(-3, -2, -1), dtype=np.float64))


def _unlikeness(one: Look, other: Look) -> NDArray[np.float64]:
    """From 0 for the same scene to 1. It stops there, or the oddest photos would always win."""
    return np.minimum(_distance(one, other) / _WHOLLY_UNLIKE, 1)
