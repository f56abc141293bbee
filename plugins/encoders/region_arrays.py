"""Arrays of region features: whose they are, whether they can be stored, and their padding."""

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storyctl.api import Features, StoryctlError, StreamShape
from storyctl.records import PHOTO_SUFFIXES

Regions = dict[str, NDArray[Any]]
"""One photo's rows [regions, width] in each stream, the surest region first."""

REMAKE = "Copy the file again, or make it anew. What is already stored is kept."


def padded(photos: Sequence[Regions], streams: Mapping[str, StreamShape]) -> dict[str, Features]:
    found = {}
    for name, shape in streams.items():
        values = np.zeros((len(photos), shape.regions, shape.width), np.float32)
        mask = np.zeros(values.shape[:2], bool)
        for row, photo in enumerate(photos):
            if count := min(len(photo.get(name, ())), shape.regions):
                values[row, :count], mask[row, :count] = photo[name][:count], True
        found[name] = Features(values, mask)
    return found


def photo_key(name: str) -> str:
    """The part of a file name that identifies its photo.

    `val/COCO_val2014_000000000042.jpg`, `42.jpg` and `42` are one photo.
    """
    path = PureWindowsPath(name.strip())
    stem = path.stem if path.suffix.lower() in PHOTO_SUFFIXES else path.name
    number = stem.rpartition("_")[2] if stem.startswith("COCO_") else stem
    return number.lstrip("0") or "0" if number.isdecimal() else stem


def storable(values: NDArray[Any], place: str) -> NDArray[np.float32]:
    """The values as float32, refused unless float16 can hold them.

    `place` names the file and the row, for the error.
    """
    if not (np.abs(values) <= np.finfo(np.float16).max).all():
        raise StoryctlError(f"{place}: some numbers are not finite in float16.", hint=REMAKE)
    return values.astype(np.float32)
