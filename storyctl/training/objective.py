"""What a stage of training minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class Tally(NamedTuple):
    """A sum and its size, so that a mean over batches weighs every item alike."""

    total: float
    size: float


class Outcome(NamedTuple):
    loss: Tensor
    tallies: Mapping[str, Tally]


class Objective(nn.Module, ABC):
    """All work happens in `forward`, the one method that accelerate autocasts and synchronises."""

    @property
    @abstractmethod
    def product(self) -> nn.Module:
        """The part whose best weights the stage leaves behind."""

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set()

    def begin_step(self, step: int, epoch: float) -> None:
        """Hear how far the stage has come, before each update."""

    @abstractmethod
    def forward(self, batch: Any, items: Sequence[Any]) -> Outcome: ...


class Means:
    """Running means of named tallies."""

    def __init__(self) -> None:
        self._sums: dict[str, Tally] = {}

    def add(self, tallies: Mapping[str, Tally]) -> None:
        for name, tally in tallies.items():
            total, size = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = Tally(total + tally.total, size + tally.size)

    def values(self) -> dict[str, float]:
        return {name: total / max(size, 1) for name, (total, size) in self._sums.items()}
