"""An encoder that needs no weights: each cell of a grid is a region, described by its colour."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storyctl.api import Encoder, Features, Options, Photo, StreamShape, open_photo


class PaletteOptions(Options):
    side: int = 3


class Palette(Encoder):
    Options = PaletteOptions

    @property
    def streams(self) -> dict[str, StreamShape]:
        return {"visual": StreamShape(regions=self.options.side**2, width=3)}

    def recipe(self) -> dict[str, Any]:
        return {"side": self.options.side}

    def load(self, photo: Photo) -> NDArray[np.float64]:
        cells = open_photo(photo.path).resize((self.options.side, self.options.side))
        return np.asarray(cells).reshape(-1, 3) / 64 - 2

    def encode(self, loaded: Sequence[NDArray[np.float64]]) -> dict[str, Features]:
        return {"visual": Features(np.stack(loaded))}
