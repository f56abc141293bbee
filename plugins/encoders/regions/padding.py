"""Photos with unequal numbers of regions, as streams of one size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storyctl.api import Features, StreamShape

Regions = dict[str, NDArray[Any]]
"""One photo's rows [regions, width] in each stream, the surest region first."""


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
