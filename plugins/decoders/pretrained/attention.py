"""Attention as plain products, which in bfloat16 a CPU does four times faster than fused."""

from typing import Any

import torch
from torch import Tensor

_GROUPED, _BY_HEAD = "storyctl_grouped", "storyctl_by_head"


def use_plain_attention(whole: Any) -> None:
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask, sdpa_mask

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
