"""Maximum likelihood of the human sentences."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder, Sentences
from storyctl.records import Story
from storyctl.training.objective import Lesson, Objective, Outcome, Tally


class MaximumLikelihood(Objective):
    """The human sentences' negative log-likelihood, over the batch's sentences or tokens.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    def __init__(self, decoder: Decoder[Any], *, by_token: bool = False) -> None:
        super().__init__()
        self.decoder, self._by_token = decoder, by_token

    @property
    def product(self) -> Decoder[Any]:
        return self.decoder

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set(self.decoder.parameters()) - set(self.decoder.decayed_parameters())

    def begin_step(self, step: int, epoch: float) -> None:
        self.decoder.begin_step("mle", epoch)

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> Lesson:
        tokenizer = self.decoder.tokenizer
        sentences = [
            [[*tokenizer.encode(sentence), tokenizer.end] for sentence in story.sentences]
            for story in stories
        ]
        sizes = [len(sentence) for story in sentences for sentence in story]
        return Lesson({"human": sum(sizes) if self._by_token else len(sizes)}, sentences)

    def learn(self, batch: Batch, stories: Sequence[Story], lesson: Lesson) -> Outcome:
        return self.likelihood(batch, lesson.material, lesson.counts["human"])

    def likelihood(self, batch: Batch, sentences: Sentences, divisor: int) -> Outcome:
        forced = self.decoder(batch, sentences)
        total = -forced.log_probs.sum()
        tallies = {"loss": Tally(total.item(), len(forced.log_probs))}
        for name, extra in forced.losses.items():
            tallies[name] = Tally(extra.item(), sum(map(len, sentences)))
            total = total + extra
        return Outcome(total / divisor, tallies)
