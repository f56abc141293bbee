"""The loss that the training loop minimises, and the means that it reports."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from storyctl.processes import current_group


class MeanStat(NamedTuple):
    """A sum and its size, so that a mean over batches weighs every item alike."""

    total: float
    size: float


class LossOutput(NamedTuple):
    """The loss to differentiate, and the named means to log."""

    loss: Tensor
    stats: Mapping[str, MeanStat]


class PreparedBatch(NamedTuple):
    """The work on a batch that needs no gradient.

    `counts` are what the losses are divided by, and are summed over all parts and processes before
    `loss` sees them. `material` is the objective's own.
    """

    counts: Mapping[str, int]
    material: Any = None


class Loss(nn.Module, ABC):
    """A module that gives the loss of a batch.

    A batch may come in parts. Each is prepared, and then given the counts of the whole.
    """

    passes = 1
    """The updates that a step makes from one prepared batch."""

    def prepare(self, batch: Any, items: Sequence[Any]) -> PreparedBatch:
        """Do the work that needs no gradient, such as sampling."""
        return PreparedBatch({"items": len(items)})

    @property
    @abstractmethod
    def model(self) -> nn.Module:
        """The part whose best weights the stage leaves behind."""

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set()

    def begin_step(self, step: int, epoch: float) -> None:
        """Hear how far the stage has come, before each update."""

    def forward(
        self, batch: Any, items: Sequence[Any], prepared: PreparedBatch | None = None
    ) -> LossOutput:
        return self.loss(batch, items, prepared or self.prepare(batch, items))

    @abstractmethod
    def loss(self, batch: Any, items: Sequence[Any], prepared: PreparedBatch) -> LossOutput:
        """These items' share of the loss."""


class Means:
    """Running means of named stats."""

    def __init__(self) -> None:
        self._sums: dict[str, MeanStat] = {}

    def add(self, stats: Mapping[str, MeanStat]) -> None:
        for name, stat in stats.items():
            total, size = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = MeanStat(total + stat.total, size + stat.size)

    def pooled(self) -> "Means":
        """The whole group's."""
        pooled = Means()
        for stats in current_group().gather(self._sums):
            pooled.add(stats)
        return pooled

    @property
    def stats(self) -> Mapping[str, MeanStat]:
        return self._sums

    def values(self) -> dict[str, float]:
        return {name: total / max(size, 1) for name, (total, size) in self._sums.items()}
