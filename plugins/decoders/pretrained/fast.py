"""Faster stand-ins for transformers' attention, GELU and key-value cache, with the same results.

Importing this imports transformers, which is slow.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.activations import NewGELUActivation
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.masking_utils import eager_mask, sdpa_mask

_SPARE_TOKENS = 32
_GROUPED, _BY_HEAD = "storyctl_grouped", "storyctl_by_head"


def use_plain_attention(whole: Any) -> None:
    """Attention as plain products, which in bfloat16 a CPU does four times faster than fused."""
    whole.set_attn_implementation("eager")
    # Other families add terms of their own to the scores, so they keep their own function.
    if whole.config.get_text_config().model_type == "llama":
        AttentionInterface.register(_GROUPED, _grouped_attention)
        AttentionMaskInterface.register(_GROUPED, eager_mask)
        whole.get_decoder().set_attn_implementation(_GROUPED)
    if whole.config.model_type in ("idefics3", "smolvlm"):
        AttentionInterface.register(_BY_HEAD, _attention_by_head)
        AttentionMaskInterface.register(_BY_HEAD, sdpa_mask)
        whole.model.vision_model.set_attn_implementation(_BY_HEAD)


def _attention_by_head(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """One head's scores for a photo fit in the processor's cache, and all heads' do not."""
    attended = []
    for queries, keys, values in zip(*(x.unbind(1) for x in (query, key, value)), strict=True):
        scores = (queries * scaling) @ keys.transpose(1, 2)
        if mask is not None:
            scores.masked_fill_(~mask[:, 0], -torch.inf)
        attended.append(scores.softmax(dim=-1) @ values)
    return torch.stack(attended, dim=2), None


def _grouped_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Heads that share keys are stacked as queries, so the cache is not copied for each of them."""
    rows, heads, length, width = query.shape
    stacked = (query * scaling).reshape(rows, key.shape[1], -1, width)
    scores = (stacked @ key.transpose(2, 3)).view(rows, heads, length, -1)
    weights = (scores if mask is None else scores + mask).softmax(dim=-1)
    attended = weights.view(*stacked.shape[:3], -1) @ value
    return attended.view(rows, heads, length, -1).transpose(1, 2).contiguous(), None


def fuse_gelu(whole: Any) -> None:
    """GPT-2 spells out in eight operations what torch does in one."""
    for name, module in list(whole.named_modules()):
        if isinstance(module, NewGELUActivation):
            whole.set_submodule(name, torch.nn.GELU(approximate="tanh"))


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
    """A layer's cache that grows in place, where transformers' own is copied at every token."""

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
