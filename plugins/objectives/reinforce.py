"""Maximum likelihood plus REINFORCE. ReCo-RL, SCST and AREL differ in baseline and in rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor

from storyctl.api import (
    Batch,
    Decoder,
    Floats,
    LearnedReward,
    LossOutput,
    MeanStat,
    Objective,
    ObjectiveContext,
    Options,
    PreparedBatch,
    RlOptions,
    Rollout,
    Sampler,
    Sentences,
    StageName,
    Story,
    TeacherForced,
    WeightedReward,
)
from storyctl.models.device import upload
from storyctl.rewards import Examples
from storyctl.training.rollouts import weighted_sum
from storyctl.training.validation import text_stats
from storyctl_plugins.objectives.learned import Critic, LearnedRewards, state_width
from storyctl_plugins.objectives.mle import mle_loss, normaliser


class ReinforceOptions(RlOptions):
    """The policy gradient's settings."""

    baseline: Literal["mean", "greedy", "critic"] = "mean"
    """What is taken off a reward: the samples' mean, the greedy story's, or a learnt value."""
    samples: int | None = Field(None, ge=1, le=1000)
    """The stories that are sampled for each input: by default 5 with `mean`, and else 1."""
    mle_weight: float = Field(1.0, ge=0)
    """The weight of the likelihood's term in the loss."""
    rl_weight: float = Field(1.0, ge=0)
    """The weight of the policy gradient's term in the loss."""
    normalise: Literal["sentences", "tokens", "rl-tokens"] = "sentences"
    """What both terms are divided by. `rl-tokens` divides only the second by its tokens."""
    turn: int = Field(50, ge=1)
    """The number of updates that a learned reward and the decoder each take in turn."""

    @property
    def group_size(self) -> int:
        """The number of stories sampled for each input."""
        return self.samples or (5 if self.baseline == "mean" else 1)

    @field_validator("samples")
    @classmethod
    def _enough_for_a_mean(cls, samples: int | None, info: ValidationInfo) -> int | None:
        if samples == 1 and info.data.get("baseline") == "mean":
            raise ValueError("One sample is its own mean: take more, or set rl.baseline=greedy")
        return samples


@dataclass(kw_only=True)
class ScoredRollout:
    """Sampled stories with what the loss needs of them. Tensors hold one number a token.

    `human` holds the stories that they stand in for. `advantages` are reward minus baseline, and
    `mask` is 0 for a token that earns nothing. GRPO adds the log-probabilities under the policy
    that sampled, and under the one that the stage began with.
    """

    rollout: Rollout
    human: Sentences
    advantages: Tensor
    mask: Tensor
    stats: Mapping[str, MeanStat] = field(default_factory=dict)
    old_log_probs: Tensor | None = None
    ref_log_probs: Tensor | None = None


class Reinforce(Objective):
    """Maximum likelihood plus the policy gradient of the rewards.

    Each sentence earns its own reward, with no credit from later ones (Hu et al. 2020).

    Samples are drawn without dropout. The `mean` baseline is taken at each sentence's position and
    includes the sample itself, so with N samples the expected gradient is (N - 1) / N of the exact
    one. The `critic` is a learnt affine function of the decoder's state.
    """

    Options: ClassVar[type[Options]] = ReinforceOptions
    options: ReinforceOptions
    stage: ClassVar[StageName] = "rl"

    def __init__(self, options: ReinforceOptions, context: ObjectiveContext) -> None:
        super().__init__(options, context)
        self.rewards, self._examples = context.rewards, Examples(context.stories)
        self.learns_likelihood = options.mle_weight > 0
        self.sampler, self._seed = Sampler(self.decoder, options), 0
        # Checkpoints hold these two under their names, and the optimiser's state in their order.
        self.learned_rewards = LearnedRewards(context.rewards)
        self.critic = Critic(self.decoder) if options.baseline == "critic" else None

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        """mle_weight · (the MLE loss) + rl_weight · (the policy's loss) / (its sentences)."""
        options, counts, scored = self.options, prepared.counts, prepared.material
        forced = self.sampler.rescore(scored.rollout)
        policy = self.policy_loss(scored, forced)
        loss = options.rl_weight * (policy.loss / counts["sampled"])
        stats = {**scored.stats, "entropy": _entropy(forced, scored.mask), **policy.stats}
        if options.mle_weight:
            mle = mle_loss(self.decoder, batch, scored.human, counts["human"])
            loss, stats = options.mle_weight * mle.loss + loss, {**mle.stats, **stats}
        return LossOutput(loss, stats)

    def policy_loss(self, scored: ScoredRollout, forced: TeacherForced) -> LossOutput:
        """-Σ (reward - baseline) · log p(sentence) (Hu et al. 2020, Eq. 18)."""
        advantages, critic_loss = scored.advantages, scored.advantages.new_zeros(())
        if self.critic is not None:
            advantages = advantages - self.critic.baselines(forced)
            critic_loss = advantages.square().sum()
        loss = -(advantages.detach() * scored.mask * forced.log_probs).sum()
        return LossOutput(loss + critic_loss, {})

    def advantages(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, values: dict[str, Floats]
    ) -> Floats:
        """Each sentence's reward minus its baseline. The critic's is taken off in the loss."""
        rewards, groups = weighted_sum(self.rewards, values)[0], rollout.group_ids
        if self.options.baseline == "mean":
            return rewards - (np.bincount(groups, rewards) / np.bincount(groups))[groups]
        if self.options.baseline == "greedy":
            greedy = self._values(stories, self.sampler.greedy(batch))
            return rewards - weighted_sum(self.rewards, greedy)[0][groups]
        return rewards

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        """Sample stories and reward them. A learned reward's turn needs only one of each."""
        if self.learned_rewards.has_turn:
            rollout = self._draw(batch, stories, 1)
            return PreparedBatch({"sampled": len(rollout.lengths)}, rollout)
        rollout = self._draw(batch, stories, self.options.group_size)
        scored = self.score_rollout(batch, stories, rollout)
        counts = {"human": self._human_count(scored.human), "sampled": self.normaliser(rollout)}
        return PreparedBatch(counts, scored)

    def score_rollout(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout
    ) -> ScoredRollout:
        values = self._values(stories, rollout)
        advantages = np.repeat(self.advantages(batch, stories, rollout, values), rollout.lengths)
        return ScoredRollout(
            rollout=rollout,
            human=self.encode(stories),
            advantages=upload(advantages, batch.mask.device, torch.float32),
            mask=self.sampler.loss_mask(rollout),
            stats=weighted_sum(self.rewards, values)[1] | text_stats(rollout.texts),
        )

    def normaliser(self, rollout: Rollout) -> int:
        """The rollout's share of what the policy's loss is divided by."""
        return normaliser(rollout.sentences, by_token=self.options.normalise != "sentences")

    def forward(
        self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch | None = None
    ) -> LossOutput:
        """A validation, the learned rewards' turn, or else the decoder's own loss."""
        if not self.training:
            return self.validate(batch, stories)
        prepared = prepared or self.prepare(batch, stories)
        if self.learned_rewards.has_turn:
            sentences = prepared.counts["sampled"]
            return self.learned_rewards.loss(batch, stories, prepared.material, sentences)
        return self.loss(batch, stories, prepared)

    def validate(self, batch: Batch, stories: Sequence[Story]) -> LossOutput:
        """Measure the human sentences' loss, the entropy, and how learned rewards judge."""
        human, rollout = self.encode(stories), self._draw(batch, stories, 1)
        loss, stats = mle_loss(self.decoder, batch, human, self._human_count(human))
        entropy = _entropy(self.sampler.rescore(rollout), self.sampler.loss_mask(rollout))
        judged = self.learned_rewards.loss(batch, stories, rollout, len(rollout.lengths))
        return LossOutput(loss, {**stats, "entropy": entropy, **judged.stats})

    def begin_step(self, step: int, epoch: float) -> None:
        super().begin_step(step, epoch)
        self.learned_rewards.begin_step(step, self.options.turn)
        self._seed = int(torch.randint(2**62, ()))

    @classmethod
    def check(cls, options: ReinforceOptions, decoder: Decoder[Any]) -> None:
        if options.baseline == "critic":
            state_width(decoder)

    @classmethod
    def unused_options(
        cls, options: ReinforceOptions, rewards: Sequence[WeightedReward]
    ) -> dict[str, str]:
        unused = {}
        if options.baseline != "greedy":
            unused["block_ngrams"] = "rl.baseline is not greedy"
        if not any(isinstance(reward.reward, LearnedReward) for reward in rewards):
            unused["turn"] = "no reward is learned"
        return unused

    def _draw(self, batch: Batch, stories: Sequence[Story], count: int) -> Rollout:
        names = [story.id for story in stories]
        return self.sampler.draw(batch, names, count, self._seed if self.training else 0)

    def _human_count(self, sentences: Sentences) -> int:
        return normaliser(sentences, by_token=self.options.normalise == "tokens")

    def _values(self, stories: Sequence[Story], rollout: Rollout) -> dict[str, Floats]:
        """Each reward's value for each sampled sentence."""
        own = list(map(self._examples.of, stories))
        examples = [own[row] for row in rollout.inputs]
        learned = self.learned_rewards.values(rollout)
        with torch.no_grad():
            return {
                r.name: learned[r.name] if r.name in learned else r.values(examples, rollout.texts)
                for r in self.rewards
            }


def _entropy(forced: TeacherForced, mask: Tensor) -> MeanStat:
    """The mean surprise of sampled tokens is the policy's entropy, in nats a token."""
    return MeanStat(-float((forced.log_probs.detach() * mask).sum()), float(mask.sum()))
