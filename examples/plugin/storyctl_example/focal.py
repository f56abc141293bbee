"""An objective: the focal loss, which learns most from the words that are still unlikely."""

from collections.abc import Sequence

from pydantic import Field

from storyctl.api import Batch, LossOutput, MeanStat, Objective, PreparedBatch, StageOptions, Story


class FocalOptions(StageOptions):
    """The loop's settings, and `gamma`, at 0 of which this is maximum likelihood."""

    gamma: float = Field(1.0, ge=0)


class Focal(Objective):
    """Each token's negative log-probability, times (1 - p) to the power `gamma`."""

    Options = FocalOptions

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        sentences = self.encode(stories)
        return PreparedBatch(
            {"tokens": sum(len(s) for story in sentences for s in story)}, sentences
        )

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        log_probs = self.decoder.log_probs(batch, prepared.material)
        weights = (1 - log_probs.detach().exp()) ** self.options.gamma
        # The count covers every part and process, so the parts' losses add up to the batch's.
        loss = -(weights * log_probs).sum() / prepared.counts["tokens"]
        return LossOutput(loss, {"loss": MeanStat(-log_probs.sum().item(), len(log_probs))})
