"""3x3 convolutions by Winograd's F(5x5, 3x3) (Lavin and Gray 2016, arXiv:1509.09308).

A CPU runs a folded ResNet at its peak rate, so only doing less arithmetic makes it faster. A tile
of 5x5 outputs takes 49 products for each pair of channels here, against 225.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from storyctl.api import PackedMatmul

# With infinity, the seven points of interpolation. Larger tiles lose too much in float32.
_POINTS = (0.0, 1.0, -1.0, 2.0, 0.5, -0.5)
_TILE = 5
_SPAN = _TILE + 2
_USUAL_TILES = 144


def transform_kernel(weight: Tensor) -> list[PackedMatmul]:
    """[out, in, 3, 3] to 49 matrices [in, out], which is done once."""
    powers = _powers(3)
    flat = weight.permute(2, 3, 1, 0).reshape(9, -1)
    places = (torch.kron(powers, powers).float() @ flat).view(_SPAN**2, weight.shape[1], -1)
    return [PackedMatmul(matrix, None, packed_for=_USUAL_TILES) for matrix in places]


def convolve(inputs: Tensor, kernel: list[PackedMatmul]) -> Tensor:
    """`conv2d` with stride 1 and padding 1, from and to channels-last [P, C, side, side]."""
    photos, channels, side, _ = inputs.shape
    spread, gather = _transforms(side)
    tiles = len(spread) // _SPAN
    rows = spread @ inputs.permute(0, 2, 3, 1).reshape(photos, side, -1)
    tiled = (spread @ rows.view(-1, side, channels)).view(photos, tiles, _SPAN, tiles, _SPAN, -1)
    # One matrix product for each of a tile's 49 places, over all tiles of all photos.
    places = tiled.permute(2, 4, 0, 1, 3, 5).reshape(_SPAN**2, -1, channels)
    products = torch.stack([times(rows) for times, rows in zip(kernel, places, strict=True)])
    tiled = products.view(_SPAN, _SPAN, photos, tiles, tiles, -1).permute(2, 3, 0, 4, 1, 5)
    columns = gather @ tiled.reshape(photos * len(spread), len(spread), -1)
    outputs = gather @ columns.view(photos, len(spread), -1)
    return outputs.view(photos, side, side, -1).permute(0, 3, 1, 2)


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor]:
    """The input and output transforms of a whole axis, with its padding and tiling built in."""
    tiles = -(-side // _TILE)
    into_tile = torch.linalg.inv(_powers(_SPAN)).T
    shifted = [
        functional.pad(into_tile, (n * _TILE, (tiles - 1 - n) * _TILE)) for n in range(tiles)
    ]
    spread = torch.cat(shifted)[:, 1 : side + 1]
    gather = torch.block_diag(*[_powers(_TILE).T] * tiles)[:side]
    return spread.float().contiguous(), gather.float().contiguous()


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial with `count` coefficients at each point, and last at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])
