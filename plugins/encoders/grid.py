"""The cells of a backbone's last feature map, as regions."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import BOXES, Features, StreamShape
from storyctl_plugins.encoders.backbone import BackboneEncoder, BackboneOptions, Square


class GridOptions(BackboneOptions):
    """The options of the `grid` encoder.

    A map with more than `side` cells a side is averaged down to that.
    """

    side: int = Field(7, ge=1, le=64)


class GridEncoder(BackboneEncoder):
    """An encoder whose regions are the cells of a backbone's last feature map."""

    Options = GridOptions
    options: GridOptions

    @property
    def streams(self) -> dict[str, StreamShape]:
        return super().streams | {BOXES: StreamShape(self._shape.regions, 4)}

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"pooling": f"grid of {self._shape.regions}"}

    def encode(self, loaded: Sequence[Square]) -> dict[str, Features]:
        side = isqrt(self._shape.regions)
        top, left = np.divmod(np.arange(side * side), side)
        cells = np.column_stack([left, top, left + 1, top + 1]) / side
        frames = np.stack([square.frame for square in loaded])[:, None]
        origins, sizes = np.tile(frames[..., :2], 2), np.tile(frames[..., 2:] - frames[..., :2], 2)
        return super().encode(loaded) | {BOXES: Features(origins + cells * sizes)}

    def _regions(self, pixels: Tensor) -> Tensor:
        states = self._network.last_states(pixels)
        if states.ndim == 3:
            # Class and register tokens come before the patches.
            side = isqrt(states.shape[1])
            states = states[:, -side * side :].mT.unflatten(2, (side, side))
        side = min(self.options.side, *states.shape[2:])
        return nn.functional.adaptive_avg_pool2d(states, side).flatten(2).mT
