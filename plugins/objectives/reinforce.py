"""Maximum likelihood plus REINFORCE. ReCo-RL, SCST and AREL differ in baseline and in rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor, nn

from storyctl.api import (
    Batch,
    Decoder,
    Floats,
    LearnedReward,
    LossOutput,
    MeanStat,
    ObjectiveContext,
    Options,
    PreparedBatch,
    RlOptions,
    Rollout,
    Sampler,
    StageName,
    Story,
    StoryctlError,
    TeacherForced,
)
from storyctl.models.device import upload
from storyctl.rewards.reward import Examples
from storyctl.training.rollouts import weighted_sum, without_dropout
from storyctl.training.validation import text_stats
from storyctl_plugins.objectives.mle import MaximumLikelihood


class ReinforceOptions(RlOptions):
    """The policy gradient's settings.

    The loss is `mle_weight` times the likelihood's plus `rl_weight` times the policy gradient's.
    `normalise` divides both by their sentences, both by their tokens, or, as the released code
    does, only the policy gradient's by its tokens. A learned reward and the decoder each take
    `turn` updates at a time.
    """

    baseline: Literal["mean", "greedy", "critic"] = "mean"
    samples: int | None = Field(None, ge=1, le=1000)
    mle_weight: float = Field(1.0, ge=0)
    rl_weight: float = Field(1.0, ge=0)
    normalise: Literal["sentences", "tokens", "rl-tokens"] = "sentences"
    turn: int = Field(50, ge=1)
    # Only GRPO acts on these. They stay here because every stored RL run has them in its hash.
    passes: int = Field(2, ge=1, le=100)
    ratio_clip: float = Field(0.2, gt=0, lt=1)
    kl_weight: float = Field(0.04, ge=0)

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


@dataclass(frozen=True)
class Experience:
    """A rollout with each sentence's advantage. `kept` lasts from one pass over it to the next."""

    rollout: Rollout
    advantages: Floats
    stats: Mapping[str, MeanStat]
    kept: dict[str, Tensor] = field(default_factory=dict)


class Reinforce(MaximumLikelihood):
    """Maximum likelihood plus the policy gradient of the rewards.

    Each sentence earns its own reward, with no credit from later ones (Hu et al. 2020). Outside
    training it only measures: the loss, the entropy, and how learned rewards judge.
    """

    Options: ClassVar[type[Options]] = ReinforceOptions
    options: ReinforceOptions
    stage: ClassVar[StageName] = "rl"

    def __init__(self, options: ReinforceOptions, context: ObjectiveContext) -> None:
        super().__init__(options, context)
        decoder, terms = context.decoder, context.rewards
        self._terms, self._examples = terms, Examples(context.stories)
        self.learns_likelihood = options.mle_weight > 0
        self.sampler = Sampler(decoder, options)
        self._learned = {t.name: t.reward for t in terms if isinstance(t.reward, LearnedReward)}
        self.learned_rewards = nn.ModuleList(self._learned.values())
        self.critic = _critic_for(decoder) if options.baseline == "critic" else None
        self._is_rewards_turn, self._seed = False, 0

    @classmethod
    def check(cls, options: ReinforceOptions, decoder: Decoder[Any]) -> None:
        if options.baseline == "critic":
            _state_width(decoder)

    def begin_step(self, step: int, epoch: float) -> None:
        super().begin_step(step, epoch)
        # A learned reward goes first, because at the start it knows nothing.
        self._is_rewards_turn = bool(self._learned) and step // self.options.turn % 2 == 0
        self._seed = int(torch.randint(2**62, ()))

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        counts, human = super().prepare(batch, stories)
        names, seed = [story.id for story in stories], self._seed if self.training else 0
        if self._is_rewards_turn or not self.training:
            rollout = self.sampler.draw(batch, names, 1, seed)
            return PreparedBatch({**counts, "sampled": len(rollout.lengths)}, (human, rollout))
        rollout = self.sampler.draw(batch, names, self.options.group_size, seed)
        experience = self.experience(batch, stories, rollout)
        return PreparedBatch({**counts, "sampled": self.size_of(rollout)}, (human, experience))

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        options, counts, (human, sampled) = self.options, prepared.counts, prepared.material
        if not self.training:
            loss, stats = self.likelihood(batch, human, counts["human"])
            entropy = self._entropy(self.sampler.rescore(sampled).log_probs, sampled)
            judged = self._discriminator_loss(batch, stories, sampled, counts["sampled"]).stats
            return LossOutput(loss, {**stats, "entropy": entropy, **judged})
        if self._is_rewards_turn:
            return self._discriminator_loss(batch, stories, sampled, counts["sampled"])
        loss, stats = self.reinforce(sampled, counts["sampled"])
        if not options.mle_weight:
            return LossOutput(options.rl_weight * loss, stats)
        likely = self.likelihood(batch, human, counts["human"])
        total = options.mle_weight * likely.loss + options.rl_weight * loss
        return LossOutput(total, {**likely.stats, **stats})

    def size_of(self, rollout: Rollout) -> int:
        """The rollout's share of what the policy gradient is divided by."""
        lengths = rollout.lengths
        return len(lengths) if self.options.normalise == "sentences" else int(lengths.sum())

    def experience(self, batch: Batch, stories: Sequence[Story], rollout: Rollout) -> Experience:
        values = self._values(stories, rollout)
        stats = weighted_sum(self._terms, values)[1] | text_stats(rollout.texts)
        return Experience(rollout, self._advantages(batch, stories, rollout, values), stats)

    def reinforce(self, experience: Experience, divisor: int) -> LossOutput:
        rollout = experience.rollout
        forced = self.sampler.rescore(rollout)
        advantages = _like(forced.log_probs, np.repeat(experience.advantages, rollout.lengths))
        chosen = _like(advantages, self.sampler.was_chosen(rollout))
        total, own = self._policy_loss(experience, forced, advantages, chosen)
        entropy = self._entropy(forced.log_probs, rollout)
        return LossOutput(total / divisor, {**experience.stats, "entropy": entropy, **own})

    def _policy_loss(
        self, experience: Experience, forced: TeacherForced, advantages: Tensor, chosen: Tensor
    ) -> LossOutput:
        """-Σ (reward - baseline) log p(sentence) (Hu et al. 2020, Eq. 18)."""
        errors = advantages.new_zeros(())
        if self.critic is not None and forced.states is not None:
            advantages = advantages - self.critic(forced.states.detach()).squeeze(1)
            errors = advantages.square().sum()
        return LossOutput(errors - (advantages.detach() * chosen * forced.log_probs).sum(), {})

    def _advantages(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, values: dict[str, Floats]
    ) -> Floats:
        rewards, slots = weighted_sum(self._terms, values)[0], rollout.slots
        if self.options.baseline == "mean":
            return rewards - (np.bincount(slots, rewards) / np.bincount(slots))[slots]
        if self.options.baseline == "greedy":
            greedy = self._values(stories, self.sampler.greedy(batch))
            return rewards - weighted_sum(self._terms, greedy)[0][slots]
        return rewards

    @torch.no_grad()
    def _values(self, stories: Sequence[Story], rollout: Rollout) -> dict[str, Floats]:
        examples = list(map(self._examples.of, stories))
        values = {}
        for term in self._terms:
            if learned := self._learned.get(term.name):
                with without_dropout(learned):
                    values[term.name] = learned(rollout.batch, rollout.texts).cpu().double().numpy()
            else:
                values[term.name] = term.values(
                    [examples[i] for i in rollout.inputs], rollout.texts
                )
        return values

    def _discriminator_loss(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, sentences: int
    ) -> LossOutput:
        """The learned rewards' own loss, and how often they rank the human sentence higher."""
        human = [story.sentences for story in stories]
        loss, stats = torch.zeros((), device=batch.mask.device), {}
        for name, reward in self._learned.items():
            theirs, ours = reward(batch, human), reward(rollout.batch, rollout.texts)
            loss = loss + reward.loss(theirs, ours) * (len(ours) / sentences)
            stats[f"{name}-prefers-human"] = MeanStat(float((theirs > ours).sum()), len(ours))
        return LossOutput(loss, stats)

    def _entropy(self, log_probs: Tensor, rollout: Rollout) -> MeanStat:
        """The mean surprise of sampled tokens is the policy's entropy, in nats a token."""
        chosen = _like(log_probs, self.sampler.was_chosen(rollout))
        return MeanStat(-float((log_probs.detach() * chosen).sum()), float(chosen.sum()))


def _state_width(decoder: Decoder[Any]) -> int:
    if decoder.state_width is None:
        raise StoryctlError(
            "rl.baseline=critic reads the decoder's states, and this decoder gives none.",
            hint="Use --set rl.baseline=mean.",
        )
    return decoder.state_width


def _critic_for(decoder: Decoder[Any]) -> nn.Linear:
    critic = nn.Linear(_state_width(decoder), 1)
    nn.init.zeros_(critic.weight)
    return critic


def _like(tensor: Tensor, numbers: object) -> Tensor:
    return upload(numbers, tensor.device, tensor.dtype)
