"""ATT: each sentence attends to regions of its own, chosen by the decoder's state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from storyctl.api import Affine, Fused, FusionContext, ProjectedFusion, ProjectedOptions, Stream


class LateAttention(ProjectedFusion[Stream]):
    """A fusion that joins the streams and attends once over the regions.

    A region scores u·tanh(z + Wh), where z joins its streams, h is the decoder's state, and u and W
    are learnt. The paper prints u·tanh([z; Wh]). There h adds one constant to every score, which
    the softmax cancels, so that attention could never move.
    """

    def __init__(self, options: ProjectedOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.from_query = Affine.xavier(context.query_width, self.width, bias=False)
        self.scorer = _scorers(1, self.width)

    def prepare(self, streams: Mapping[str, Stream]) -> Stream:
        parts = self.project(streams)
        mask = torch.stack([part.mask for part in parts]).any(dim=0)
        return Stream(torch.cat([part.values for part in parts], dim=2), mask)

    def forward(self, memory: Stream, photos: Tensor, query: Tensor) -> Fused:
        context, weights = _attend(memory, photos, self.from_query(query), self.scorer[0])
        return Fused(self.gated(self.mixed(context), query), weights)

    def mixed(self, context: Tensor) -> Tensor:
        return context


class Linear(LateAttention):
    """Late attention, followed by a layer that mixes the streams."""

    def __init__(self, options: ProjectedOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.mix = Affine.xavier(self.width, self.width)

    def mixed(self, context: Tensor) -> Tensor:
        return self.mix(context).tanh()


class EarlyAttention(ProjectedFusion[list[Stream]]):
    """A fusion that attends over each stream's regions separately, then joins the results.

    The streams share W, and each has its own u. The weights reported are their mean.
    """

    def __init__(self, options: ProjectedOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.from_query = Affine.xavier(context.query_width, options.width, bias=False)
        self.scorer = _scorers(len(self.streams), options.width)

    def prepare(self, streams: Mapping[str, Stream]) -> list[Stream]:
        return self.project(streams)

    def forward(self, memory: list[Stream], photos: Tensor, query: Tensor) -> Fused:
        shift = self.from_query(query)
        attended = (_attend(s, photos, shift, u) for s, u in zip(memory, self.scorer, strict=True))
        contexts, weights = zip(*attended, strict=True)
        shares = nn.functional.normalize(torch.stack(weights).sum(dim=0), p=1, dim=1)
        return Fused(self.gated(torch.cat(contexts, dim=1), query), shares)


def _scorers(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))


def _attend(memory: Stream, photos: Tensor, shift: Tensor, scorer: Tensor) -> tuple[Tensor, Tensor]:
    """The context [N, W] and the weights [N, R], both zero for a photo without regions."""
    regions, mask = memory.values, memory.mask
    # In a batch of paragraphs, row n is about photo n, and the regions need no copying.
    if not torch.equal(photos, torch.arange(len(regions), device=photos.device)):
        regions, mask = regions.index_select(0, photos), mask[photos]
    scores = ((regions + shift[:, None]).tanh_() @ scorer).to(regions.dtype)
    weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=1) * mask
    return (weights[:, None] @ regions)[:, 0].to(regions.dtype), weights
