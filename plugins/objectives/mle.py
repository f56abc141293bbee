"""Maximum likelihood of the human sentences."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from storyctl.api import (
    Batch,
    Decoder,
    LossOutput,
    MeanStat,
    Objective,
    Options,
    PreparedBatch,
    Sentences,
    StageOptions,
    Story,
)


class MleOptions(StageOptions):
    """The likelihood's settings."""

    normalise: Literal["sentences", "tokens"] = "sentences"
    """Whether a batch's loss is divided by its number of sentences or of tokens."""


class MaximumLikelihood(Objective):
    """The human sentences' negative log-likelihood, over the batch's sentences or tokens.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    Options: ClassVar[type[Options]] = MleOptions

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        sentences = self.encode(stories)
        count = normaliser(sentences, by_token=self.options.normalise == "tokens")
        return PreparedBatch({"human": count}, sentences)

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        return mle_loss(self.decoder, batch, prepared.material, prepared.counts["human"])


def mle_loss(decoder: Decoder[Any], batch: Batch, sentences: Sentences, divisor: int) -> LossOutput:
    """-Σ log p(sentence) / divisor, with any further losses that the decoder has."""
    forced = decoder(batch, sentences)
    total = -forced.log_probs.sum()
    stats = {"loss": MeanStat(total.item(), len(forced.log_probs))}
    for name, extra in forced.losses.items():
        stats[name] = MeanStat(extra.item(), sum(map(len, sentences)))
        total = total + extra
    return LossOutput(total / divisor, stats)


def normaliser(sentences: Sentences, *, by_token: bool) -> int:
    """The number of these sentences, or of their tokens."""
    return sum(len(sentence) if by_token else 1 for story in sentences for sentence in story)
