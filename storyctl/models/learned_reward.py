"""The contract of a reward that is trained against the decoder, as AREL's is."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from storyctl.errors import StoryctlError
from storyctl.models.batch import Batch
from storyctl.models.decoder import Decoder
from storyctl.rewards import Example, Reward
from storyctl.storage.encoder import StreamShape


class LearnedReward(Reward, nn.Module):
    """The base class of rewards that are networks trained against the decoder.

    It takes turns with the decoder at being updated, and is saved in the stage's checkpoints.
    """

    def __init__(self, options: Any = None) -> None:
        nn.Module.__init__(self)
        Reward.__init__(self, options)

    @abstractmethod
    def build(self, decoder: Decoder[Any], streams: Mapping[str, StreamShape]) -> None:
        """Make the weights. `decoder` has finished maximum likelihood."""

    @abstractmethod
    def forward(self, batch: Batch, stories: Sequence[Sequence[str]]) -> Tensor:
        """One value a sentence, flat and in order."""

    def loss(self, human: Tensor, sampled: Tensor) -> Tensor:
        """What its own updates minimise, given the values of both kinds of sentence."""
        return sampled.mean() - human.mean()

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> Tensor:
        raise StoryctlError(
            "This reward is learnt together with one decoder, so it cannot score a file.",
            hint="The run's log.jsonl holds its values on the validation stories.",
        )
