"""What a stage of training minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from storyctl.team import current_team


class Tally(NamedTuple):
    """A sum and its size, so that a mean over batches weighs every item alike."""

    total: float
    size: float


class Outcome(NamedTuple):
    loss: Tensor
    tallies: Mapping[str, Tally]


class Lesson(NamedTuple):
    """`counts` are what the losses are divided by, and `material` is the objective's own."""

    counts: Mapping[str, int]
    material: Any = None


class Objective(nn.Module, ABC):
    """A batch may come in parts. Each is prepared, and then given the counts of the whole."""

    passes = 1
    """The updates that a step makes from one lesson."""

    def prepare(self, batch: Any, items: Sequence[Any]) -> Lesson:
        """Do the work that needs no gradient, such as sampling."""
        return Lesson({"items": len(items)})

    @property
    @abstractmethod
    def product(self) -> nn.Module:
        """The part whose best weights the stage leaves behind."""

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set()

    def begin_step(self, step: int, epoch: float) -> None:
        """Hear how far the stage has come, before each update."""

    def forward(self, batch: Any, items: Sequence[Any], lesson: Lesson | None = None) -> Outcome:
        return self.learn(batch, items, lesson or self.prepare(batch, items))

    @abstractmethod
    def learn(self, batch: Any, items: Sequence[Any], lesson: Lesson) -> Outcome:
        """These items' share of the loss."""


class Means:
    """Running means of named tallies."""

    def __init__(self) -> None:
        self._sums: dict[str, Tally] = {}

    def add(self, tallies: Mapping[str, Tally]) -> None:
        for name, tally in tallies.items():
            total, size = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = Tally(total + tally.total, size + tally.size)

    def pooled(self) -> "Means":
        """The whole team's."""
        pooled = Means()
        for tallies in current_team().gather(self._sums):
            pooled.add(tallies)
        return pooled

    @property
    def tallies(self) -> Mapping[str, Tally]:
        return self._sums

    def values(self) -> dict[str, float]:
        return {name: total / max(size, 1) for name, (total, size) in self._sums.items()}
