"""The form in which the `backbone` encoder takes a network, whichever library it comes from."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class Network:
    """A loaded vision model, with where its weights came from and how it wants its pixels.

    `module` maps normalised pixels [P, 3, size, size] to pooled features [P, D].

    `last_states` maps them to a map [P, D, H, W], or to patches after any other tokens [P, T, D].

    `arguments` holds whatever else shapes the features, beyond the architecture and its weights.
    """

    module: nn.Module
    last_states: Callable[[Tensor], Tensor]
    architecture: str
    weights: str
    digest: str
    revision: str | None
    pooling: str
    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resampling: Resampling = Resampling.BILINEAR
    crop_fraction: float = 0.875
    arguments: dict[str, Any] = field(default_factory=dict)


def half_on_cuda(device: torch.device, is_wanted: bool) -> AbstractContextManager[object]:
    """Autocast to float16, which keeps three more bits of a feature than bfloat16 would."""
    is_half = is_wanted and device.type == "cuda"
    return torch.autocast("cuda", torch.float16) if is_half else nullcontext()
