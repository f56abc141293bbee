"""Maximum likelihood of the human sentences."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from storyctl.api import (
    Batch,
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
    """The likelihood's settings. `normalise` names what a batch's loss is divided by."""

    normalise: Literal["sentences", "tokens"] = "sentences"


class MaximumLikelihood(Objective):
    """The human sentences' negative log-likelihood, over the batch's sentences or tokens.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    Options: ClassVar[type[Options]] = MleOptions

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        sentences = self.encode(stories)
        sizes = [len(sentence) for story in sentences for sentence in story]
        by_token = self.options.normalise == "tokens"
        return PreparedBatch({"human": sum(sizes) if by_token else len(sizes)}, sentences)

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
