"""The contract check of encoders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from storyctl.options import parse_options
from storyctl.records import Photo
from storyctl.storage.encoder import Encoder, Features
from storyctl.testing.toys import require_close


def check_encoder(kind: type[Encoder], photos: Sequence[Path], **options: Any) -> None:
    """Build `kind` with `options`, and test it on two or more photo files."""
    encoder = kind(parse_options(kind.Options, options, section="encoder"))
    loaded = [
        encoder.load(Photo(path.name, path, f"A photo named {path.stem}.")) for path in photos
    ]
    together, alone = encoder.encode(loaded), encoder.encode(loaded[-1:])
    rebuilt = kind(encoder.pinned_options())
    if rebuilt.recipe() != encoder.recipe():
        raise AssertionError("pinned_options gives another recipe")
    again = rebuilt.encode(loaded)
    for name, shape in encoder.streams.items():
        values = _real_values(together[name])
        if values.shape != (len(photos), shape.regions, shape.width):
            raise AssertionError(f"the stream {name} has the shape {tuple(values.shape)}")
        require_close(_real_values(alone[name]), values[-1:], f"batch mates change {name}")
        require_close(_real_values(again[name]), values, f"one recipe gives two kinds of {name}")


def _real_values(features: Features) -> Tensor:
    real = True if features.mask is None else features.mask[..., None]
    return torch.from_numpy(np.where(real, features.values, 0)).float()
