"""Attention as plain products, which in bfloat16 a CPU does four times faster than fused."""

from typing import Any

from torch import Tensor

_GROUPED = "storyctl_grouped"


def use_plain_attention(whole: Any) -> None:
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    whole.set_attn_implementation("eager")
    # Other families add terms of their own to the scores, so they keep their own function.
    if whole.config.get_text_config().model_type == "llama":
        AttentionInterface.register(_GROUPED, _grouped_attention)
        AttentionMaskInterface.register(_GROUPED, eager_mask)
        whole.get_decoder().set_attn_implementation(_GROUPED)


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
