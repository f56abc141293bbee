"""MAX: every sentence gets the same summary of the photo."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from storyctl.api import Fused, ProjectedFusion, ProjectedOptions, Stream


class MaximumOptions(ProjectedOptions):
    """The options of the `max` fusion."""

    gate: Literal["scalar", "vector", "none"] = "none"
    """How the decoder's state scales the pooled regions, if it does."""


class _Pooled(NamedTuple):
    """`shares` [P, R] is the part of the context's numbers that each region supplied."""

    context: Tensor
    shares: Tensor


class Maximum(ProjectedFusion[_Pooled]):
    """A fusion that takes each feature's largest value over the regions."""

    Options = MaximumOptions

    def prepare(self, streams: Mapping[str, Stream]) -> _Pooled:
        parts, wins = [], []
        for stream in self.project(streams):
            # Zero padding would beat real regions whose activations are negative.
            largest, winners = stream.values.masked_fill(~stream.mask[..., None], -torch.inf).max(1)
            parts.append(largest.masked_fill(~stream.mask.any(dim=1, keepdim=True), 0))
            counts = largest.new_zeros(stream.mask.shape)
            wins.append(counts.scatter_add_(1, winners, torch.ones_like(largest)) * stream.mask)
        shares = torch.nn.functional.normalize(torch.stack(wins).sum(dim=0), p=1, dim=1)
        return _Pooled(torch.cat(parts, dim=1), shares)

    def forward(self, memory: _Pooled, photos: Tensor, query: Tensor) -> Fused:
        context = memory.context.index_select(0, photos)
        return Fused(self.gated(context, query), memory.shares[photos])
