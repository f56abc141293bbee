"""The base of the built-in fusion modes: an affine map for each stream, and the gate."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from pydantic import Field
from torch import Tensor, nn

from storyctl.models.batch import Stream
from storyctl.models.fast.linear import Affine
from storyctl.models.fusion import Fusion, FusionContext, FusionOptions

Memory = TypeVar("Memory")


class ProjectedOptions(FusionOptions):
    """The options that the built-in fusion modes share.

    The paper's `gate` is a scalar, and its released code's a vector.
    """

    width: int = Field(512, ge=1, le=16384)
    gate: Literal["scalar", "vector", "none"] = "scalar"


class ProjectedFusion(Fusion[Memory]):
    """A fusion that projects each stream to one width, and can gate its context by the query."""

    Options = ProjectedOptions
    options: ProjectedOptions

    def __init__(self, options: ProjectedOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.width = options.width * len(self.streams)
        self.projections = nn.ModuleList(
            Affine.xavier(width, options.width) for width in context.streams.values()
        )
        gates = {"scalar": 1, "vector": self.width}.get(options.gate)
        self.gate = Affine.xavier(context.query_width, gates) if gates else None

    def project(self, streams: Mapping[str, Stream]) -> list[Stream]:
        """Project each stream. Padding is zero in the result, and is never multiplied."""
        projected = []
        for name, projection in zip(self.streams, self.projections, strict=True):
            values, mask = streams[name].values, streams[name].mask
            if mask.all():
                rows = projection(values.flatten(0, 1))
            else:
                places = mask.flatten().nonzero()[:, 0]
                rows = values.new_zeros(mask.numel(), self.options.width)
                if len(places):
                    rows = rows.index_copy(0, places, projection(values.flatten(0, 1)[places]))
            projected.append(Stream(rows.unflatten(0, mask.shape), mask))
        return projected

    def gated(self, context: Tensor, query: Tensor) -> Tensor:
        return context if self.gate is None else context * self.gate(query).sigmoid()
