"""The contract of an objective, which says what a stage of a decoder's training minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from storyctl.models.batch import Sentences
from storyctl.models.decoder import Decoder
from storyctl.options import Options, Plugin
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.rewards import WeightedReward
from storyctl.training.settings import StageName, StageOptions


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


@dataclass(frozen=True, kw_only=True)
class ObjectiveContext:
    """What an objective is built on: the decoder, the training stories and the prepared rewards."""

    decoder: Decoder[Any]
    stories: Sequence[Story]
    rewards: Sequence[WeightedReward] = ()


class Objective(Plugin, Loss):
    """A plugin that gives the loss of a batch of stories under a decoder.

    Implement `loss`, and `prepare` if the loss is divided by anything but the number of stories.
    `loss` also runs in validation, where `self.training` is false, and must report a stat named
    `loss`. `storyctl.testing.check_objective` tests the contract.
    """

    Options: ClassVar[type[Options]] = StageOptions
    """Built on `StageOptions`, or on `RlOptions` in the `rl` stage."""

    stage: ClassVar[StageName] = "mle"
    """The stage that it runs in, which is also the section of its settings. `rl` has rewards."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings of that section that beat the decoder's and the rewards' own. Users can override."""

    learns_likelihood: bool = True
    """False if it ignores the human sentences, so that a rise in their loss is no collapse."""

    def __init__(self, options: Any, context: ObjectiveContext) -> None:
        Loss.__init__(self)
        Plugin.__init__(self, options)
        self.decoder = context.decoder

    @classmethod
    def check(cls, options: Any, decoder: Decoder[Any]) -> None:
        """Raise `StoryctlError` if it cannot train this decoder. It runs before any stage."""

    @classmethod
    def needs_rewards(cls, options: Any) -> bool:
        """False if, with these options, it can run the `rl` stage without any reward."""
        return True

    @classmethod
    def unused_options(cls, options: Any, rewards: Sequence[WeightedReward]) -> Mapping[str, str]:
        """The options that have no effect beside these others, each with the reason.

        One on the command line is refused, and one in a file gets a warning.
        """
        return {}

    def split(
        self, training: Sequence[Story], validation: Sequence[Story]
    ) -> tuple[Sequence[Story], Sequence[Story]]:
        """The stories that the stage trains and validates on, given the dataset's own."""
        return training, validation

    @property
    def model(self) -> Decoder[Any]:
        return self.decoder

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set(self.decoder.parameters()) - set(self.decoder.decayed_parameters())

    def begin_step(self, step: int, epoch: float) -> None:
        self.decoder.begin_step(self.stage, epoch)

    def encode(self, stories: Sequence[Story]) -> Sentences:
        """The human sentences as the decoder takes them, each closed by the end token."""
        tokenizer = self.decoder.tokenizer
        return [
            [[*tokenizer.encode(sentence), tokenizer.end] for sentence in story.sentences]
            for story in stories
        ]
