"""The contract of an objective, which says what a stage of a decoder's training minimises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from storyctl.models.decoder import Decoder, Sentences
from storyctl.options import Options, Plugin
from storyctl.records import Story
from storyctl.rewards.mix import WeightedReward
from storyctl.training.loss import Loss
from storyctl.training.settings import StageName, StageOptions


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
    """Settings of that section that beat the decoder's and the rewards' own. Users' beat them."""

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
