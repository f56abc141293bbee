"""The contract of a fusion mode, which pools a photo's regions into one context."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field
from torch import Tensor, nn

from storyctl.models.batch import Stream
from storyctl.models.fast.linear import Affine
from storyctl.options import LISTED, Options, Plugin

Memory = TypeVar("Memory")


class FusionOptions(Options):
    """The options that every fusion mode has."""

    streams: Annotated[tuple[str, ...], LISTED] | None = Field(None, min_length=1)
    """The streams to use: by default `visual` and `language`, where they are stored."""


@dataclass(frozen=True, kw_only=True)
class FusionContext:
    """The sizes to build a fusion with: the width of each stream and of the decoder's queries."""

    streams: Mapping[str, int]
    query_width: int


class Fused(NamedTuple):
    """The output of a fusion.

    It holds `context` [N, W], and each region's share in it [N, R] if the fusion can tell.
    """

    context: Tensor
    weights: Tensor | None = None


class Fusion(Plugin, nn.Module, ABC, Generic[Memory]):
    """The base class of modules that pool a photo's regions into one context vector.

    Padded regions must change nothing, and a photo may have no region at all.

    `storyctl.testing.check_fusion` tests the contract.
    """

    Options: ClassVar[type[Options]] = FusionOptions

    width: int
    """W, which `__init__` sets."""

    def __init__(self, options: Any, context: FusionContext) -> None:
        nn.Module.__init__(self)
        Plugin.__init__(self, options)
        self.streams = tuple(context.streams)

    @abstractmethod
    def prepare(self, streams: Mapping[str, Stream]) -> Memory:
        """Do, once for P photos, all that needs no query. The streams have equal R."""

    @abstractmethod
    def forward(self, memory: Memory, photos: Tensor, query: Tensor) -> Fused:
        """Pool the regions of the rows `photos` [N] of `memory`, each for its `query` [N, Q]."""


class ProjectedOptions(FusionOptions):
    """The options that the built-in fusion modes share."""

    width: int = Field(512, ge=1, le=16384)
    """The width to which each stream is projected."""
    gate: Literal["scalar", "vector", "none"] = "scalar"
    """How the decoder's state scales the pooled regions. The paper's code uses `vector`."""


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
