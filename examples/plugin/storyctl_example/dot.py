"""A fusion mode: the decoder's query picks regions by their dot product with it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from storyctl.api import Fused, Fusion, FusionContext, FusionOptions, Stream


class DotOptions(FusionOptions):
    width: int = 32


class DotAttention(Fusion[Stream]):
    Options = DotOptions

    def __init__(self, options: DotOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.width = options.width
        self.region = nn.Linear(sum(context.streams.values()), self.width)
        self.query = nn.Linear(context.query_width, self.width)

    def prepare(self, streams: Mapping[str, Stream]) -> Stream:
        joined = torch.cat([streams[name].values for name in self.streams], dim=2)
        return Stream(self.region(joined).tanh(), streams[self.streams[0]].mask)

    def forward(self, memory: Stream, photos: Tensor, query: Tensor) -> Fused:
        regions, mask = memory.values[photos], memory.mask[photos]
        scores = torch.einsum("nrw,nw->nr", regions, self.query(query)) / self.width**0.5
        # With -inf, a photo that has no region would give NaN.
        weights = scores.masked_fill(~mask, -1e4).softmax(dim=1) * mask
        return Fused(torch.einsum("nr,nrw->nw", weights, regions), weights)
