"""GRPO (Shao et al. 2024). A group is the samples of one input, at one sentence's position."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field, field_validator

from storyctl.api import (
    Batch,
    Floats,
    LossOutput,
    MeanStat,
    ObjectiveContext,
    Rollout,
    StartingPolicy,
    Story,
    TeacherForced,
    WeightedReward,
)
from storyctl.rewards import standardised_sum
from storyctl_plugins.objectives.reinforce import Reinforce, ReinforceOptions, ScoredRollout

# Keeps the gradient finite on a token that has become far less likely than it was.
_MOST_LOG_RATIO = 20.0


class GrpoOptions(ReinforceOptions):
    """GRPO's settings."""

    passes: int = Field(2, ge=1, le=100)
    """The number of updates from one set of samples. With 1, clipping never acts."""
    ratio_clip: float = Field(0.2, gt=0, lt=1)
    """How far a token's probability may move from the one that it was sampled with."""
    kl_weight: float = Field(0.04, ge=0)
    """The weight on the KL divergence from the decoder that the stage began with."""

    @field_validator("baseline")
    @classmethod
    def _the_groups_own(cls, baseline: str) -> str:
        if baseline != "mean":
            raise ValueError("GRPO's baseline is the group's mean")
        return baseline


class Grpo(Reinforce):
    """The clipped policy gradient of rewards that are standardised within each group.

    A group is the samples of one input, at one sentence's position. Each reward is standardised
    before the weighted sum, so none counts for more by having a wider range.

    Given the same advantages and tokens, the loss equals that of TRL's `GRPOTrainer` with
    `use_bias_correction_kl=False`. TRL's advantages differ: it rewards whole completions, sums
    rewards before standardising them, and divides a variance by N - 1 and not by N. Here the
    probabilities also leave out banned tokens, and an end token that a length limit forced is
    counted but has no loss.
    """

    Options = GrpoOptions
    options: GrpoOptions
    defaults: ClassVar[Mapping[str, Any]] = {
        "baseline": "mean",
        "mle_weight": 0,
        "rl_weight": 1,
        "normalise": "tokens",
    }

    def __init__(self, options: GrpoOptions, context: ObjectiveContext) -> None:
        super().__init__(options, context)
        self.passes = options.passes
        self.starting_policy = StartingPolicy(self.decoder) if options.kl_weight else None

    def policy_loss(self, scored: ScoredRollout, forced: TeacherForced) -> LossOutput:
        """-Σ min(ratio · A, clip(ratio) · A) + kl_weight · KL(policy ‖ starting policy)."""
        options, log_probs, mask = self.options, forced.log_probs, scored.mask
        if scored.old_log_probs is None:
            # On the first pass, the policy is still the one that sampled.
            scored.old_log_probs = log_probs.detach()
        ratios = (log_probs - scored.old_log_probs).clamp(max=_MOST_LOG_RATIO).exp()
        plain = ratios * scored.advantages
        clipped = ratios.clamp(1 - options.ratio_clip, 1 + options.ratio_clip) * scored.advantages
        total, tokens = -(torch.minimum(plain, clipped) * mask).sum(), float(mask.sum())
        stats = {"clipped": MeanStat(float(((clipped < plain) * mask).sum()), tokens)}
        if scored.ref_log_probs is not None:
            gaps = (scored.ref_log_probs - log_probs).clamp(max=_MOST_LOG_RATIO)
            divergence = ((gaps.exp() - gaps - 1) * mask).sum()
            total = total + options.kl_weight * divergence
            stats["kl"] = MeanStat(divergence.item(), tokens)
        return LossOutput(total, stats)

    def advantages(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, values: dict[str, Floats]
    ) -> Floats:
        return standardised_sum(self.rewards, values, rollout.group_ids)

    def score_rollout(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout
    ) -> ScoredRollout:
        scored = super().score_rollout(batch, stories, rollout)
        if self.starting_policy is not None:
            # Now, before the loss holds any activations, this adds nothing to the peak of memory.
            forced = self.starting_policy.run(self.decoder, lambda: self.sampler.rescore(rollout))
            scored.ref_log_probs = forced.log_probs
        return scored

    @classmethod
    def unused_options(cls, options: Any, rewards: Sequence[WeightedReward]) -> dict[str, str]:
        unclipped = {"ratio_clip": "rl.passes is 1"} if options.passes == 1 else {}
        return super().unused_options(options, rewards) | unclipped
