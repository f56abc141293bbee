"""Maximum likelihood of the human sentences."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder, Sentences
from storyctl.records import Story
from storyctl.training.loss import Loss, LossOutput, MeanStat, PreparedBatch


class MaximumLikelihood(Loss):
    """The human sentences' negative log-likelihood, over the batch's sentences or tokens.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    def __init__(self, decoder: Decoder[Any], *, by_token: bool = False) -> None:
        super().__init__()
        self.decoder, self._by_token = decoder, by_token

    @property
    def model(self) -> Decoder[Any]:
        return self.decoder

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set(self.decoder.parameters()) - set(self.decoder.decayed_parameters())

    def begin_step(self, step: int, epoch: float) -> None:
        self.decoder.begin_step("mle", epoch)

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        tokenizer = self.decoder.tokenizer
        sentences = [
            [[*tokenizer.encode(sentence), tokenizer.end] for sentence in story.sentences]
            for story in stories
        ]
        sizes = [len(sentence) for story in sentences for sentence in story]
        return PreparedBatch({"human": sum(sizes) if self._by_token else len(sizes)}, sentences)

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        return self.likelihood(batch, prepared.material, prepared.counts["human"])

    def likelihood(self, batch: Batch, sentences: Sentences, divisor: int) -> LossOutput:
        forced = self.decoder(batch, sentences)
        total = -forced.log_probs.sum()
        stats = {"loss": MeanStat(total.item(), len(forced.log_probs))}
        for name, extra in forced.losses.items():
            stats[name] = MeanStat(extra.item(), sum(map(len, sentences)))
            total = total + extra
        return LossOutput(total / divisor, stats)
