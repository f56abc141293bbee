"""A key-value cache that grows in place, where transformers' own is copied at every token."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

_SPARE_TOKENS = 32


def cache_of(layers: Sequence[tuple[Tensor, Tensor]]) -> DynamicCache:
    """A cache that goes on from each layer's keys and values, and leaves them as they are."""
    cache = DynamicCache()
    cache.layer_class_to_replicate = _GrowingLayer
    for number, (keys, values) in enumerate(layers):
        # Updating with the tensors themselves would copy them.
        cache.update(keys[:, :, :0], values[:, :, :0], number)
        layer: Any = cache.layers[number]
        layer.keys, layer.values = keys, values
    return cache


class _GrowingLayer(DynamicLayer):
    def update(
        self, key_states: Tensor, value_states: Tensor, *rest: Any, **named: Any
    ) -> tuple[Tensor, Tensor]:
        # Autograd needs the tensors that it has saved to stay unwritten.
        if torch.is_grad_enabled() or self.keys is None or self.values is None:
            return super().update(key_states, value_states, *rest, **named)
        self.keys = _appended(self.keys, key_states)
        self.values = _appended(self.values, value_states)
        return self.keys, self.values


def _appended(old: Tensor, new: Tensor) -> Tensor:
    """`old` and then `new`, as the start of a longer tensor that the result holds as its `room`."""
    rows, heads, length, width = old.shape
    total = length + new.shape[2]
    # The room is given out once, so that two continuations of one state never share it.
    room = vars(old).pop("room", None)
    if room is None or room.shape[2] < total:
        room = old.new_empty(rows, heads, total + _SPARE_TOKENS, width)
        room[:, :, :length] = old
    room[:, :, length:total] = new
    grown = room[:, :, :total]
    vars(grown)["room"] = room
    return grown
