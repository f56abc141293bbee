"""What a stage of training minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder
from storyctl.records import Story


class Tally(NamedTuple):
    """A sum and its count, so that a mean over batches weighs every item alike."""

    total: float
    count: float


class Outcome(NamedTuple):
    loss: Tensor
    tallies: Mapping[str, Tally]


class Objective(nn.Module, ABC):
    """All work happens in `forward`, the one method that accelerate autocasts and synchronises."""

    def __init__(self, decoder: Decoder[Any]) -> None:
        super().__init__()
        self.decoder = decoder

    @abstractmethod
    def forward(self, batch: Batch, stories: Sequence[Story]) -> Outcome: ...


class MaximumLikelihood(Objective):
    """The human sentences' negative log-likelihood, over the batch's sentence count.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    def forward(self, batch: Batch, stories: Sequence[Story]) -> Outcome:
        tokenizer = self.decoder.tokenizer
        sentences = [
            [[*tokenizer.encode(sentence), tokenizer.end] for sentence in story.sentences]
            for story in stories
        ]
        log_probs = self.decoder.log_probs(batch, sentences)
        total = -log_probs.sum()
        tallies = {"loss": Tally(total.item(), len(log_probs))}
        return Outcome(total / sum(map(len, sentences)), tallies)


class Means:
    """Running means of named tallies."""

    def __init__(self) -> None:
        self._sums: dict[str, Tally] = {}

    def add(self, tallies: Mapping[str, Tally]) -> None:
        for name, tally in tallies.items():
            total, count = self._sums.get(name, (0.0, 0.0))
            self._sums[name] = Tally(total + tally.total, count + tally.count)

    def values(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._sums.items()}
