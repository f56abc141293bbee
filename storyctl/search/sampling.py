"""The next tokens that each hypothesis puts forward: its best few, or one drawn at random."""

from collections.abc import Sequence

import torch
from torch import Tensor

from storyctl.models.device import upload
from storyctl.search.settings import SearchOptions

_BLOCK = 64
_LIKELY_NUCLEUS = 256


def best_tokens(log_probs: Tensor, count: int) -> Tensor:
    """The `count` likeliest tokens of each row [N, V], best first."""
    size = log_probs.shape[1]
    if size < 4 * _BLOCK * count or not log_probs.is_cpu:
        return log_probs.topk(min(count, size), dim=1).indices
    # On a CPU, topk is several times slower than max, and the best tokens lie in the best blocks.
    whole = size - size % _BLOCK
    maxima = log_probs[:, :whole].unflatten(1, (-1, _BLOCK)).amax(dim=2)
    blocks = maxima.topk(count, dim=1).indices
    inside = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    tokens = torch.cat([inside, torch.arange(whole, size).expand(len(inside), -1)], dim=1)
    return tokens.gather(1, log_probs.gather(1, tokens).topk(count, dim=1).indices)


def drawn_tokens(log_probs: Tensor, uniforms: Sequence[float], options: SearchOptions) -> Tensor:
    """One token a row [N, 1]: temperature, then top-k, then the nucleus, then the row's draw."""
    if options.temperature != 1:
        shifted = log_probs - log_probs.amax(dim=1, keepdim=True)
        log_probs = shifted.div_(max(options.temperature, 1e-30))
    weights = log_probs.softmax(dim=1)
    tokens = None
    if options.top_k:
        tokens = best_tokens(weights, options.top_k)
        weights = weights.gather(1, tokens)
    if options.top_p < 1:
        weights, ranked = _nucleus(weights, options.top_p)
        tokens = ranked if tokens is None else tokens.gather(1, ranked)
    # MPS has no float64.
    bounds = weights.cumsum(dim=1, dtype=torch.float32 if weights.is_mps else torch.float64)
    points = upload(uniforms, bounds.device, bounds.dtype)[:, None]
    chosen = torch.searchsorted(bounds, points * bounds[:, -1:], right=True)
    chosen.clamp_(max=bounds.shape[1] - 1)
    return chosen if tokens is None else tokens.gather(1, chosen)


def _nucleus(weights: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The weights in falling order, zero beyond the first that reach `share`, and their places."""
    needed = share * weights.sum(dim=1, keepdim=True)
    ordered, places = weights.topk(min(_LIKELY_NUCLEUS, weights.shape[1]), dim=1)
    # A GPU sorts the whole row in less time than it takes to ask whether it must.
    if not weights.is_cpu or (ordered.sum(dim=1, keepdim=True) < needed).any():
        ordered, places = weights.sort(dim=1, descending=True)
    return ordered * (ordered.cumsum(dim=1) - ordered < needed), places
