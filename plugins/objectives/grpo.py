"""GRPO (Shao et al. 2024). A group is the samples of one input, at one sentence's position."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import field_validator
from torch import Tensor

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
)
from storyctl.rewards.mix import standardised_sum
from storyctl_plugins.objectives.reinforce import Experience, Reinforce, ReinforceOptions

# Keeps the gradient finite on a token that has become far less likely than it was.
_MOST_LOG_RATIO = 20.0


class GrpoOptions(ReinforceOptions):
    """GRPO's settings.

    Each rollout gives `passes` updates, whose probability ratios are clipped at `ratio_clip`.
    `kl_weight` holds the decoder near the policy that the stage began with.
    """

    @field_validator("baseline")
    @classmethod
    def _the_groups_own(cls, baseline: str) -> str:
        if baseline != "mean":
            raise ValueError("GRPO's baseline is the group's mean")
        return baseline


class Grpo(Reinforce):
    """The clipped policy gradient of rewards that are standardised within each group."""

    Options = GrpoOptions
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

    def experience(self, batch: Batch, stories: Sequence[Story], rollout: Rollout) -> Experience:
        experience = super().experience(batch, stories, rollout)
        if self.starting_policy is not None:
            # Now, before the loss holds any activations, this adds nothing to the peak of memory.
            forced = self.starting_policy.run(self.decoder, lambda: self.sampler.rescore(rollout))
            experience.kept["starting"] = forced.log_probs
        return experience

    def _advantages(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, values: dict[str, Floats]
    ) -> Floats:
        return standardised_sum(self._terms, values, rollout.slots)

    def _policy_loss(
        self, experience: Experience, forced: TeacherForced, advantages: Tensor, chosen: Tensor
    ) -> LossOutput:
        options, log_probs, tokens = self.options, forced.log_probs, float(chosen.sum())
        # On the first pass, the policy is still the one that sampled.
        sampled = experience.kept.setdefault("sampled", log_probs.detach())
        ratios = (log_probs - sampled).clamp(max=_MOST_LOG_RATIO).exp()
        plain = ratios * advantages
        clipped = ratios.clamp(1 - options.ratio_clip, 1 + options.ratio_clip) * advantages
        total = -(torch.minimum(plain, clipped) * chosen).sum()
        stats = {"clipped": MeanStat(float(((clipped < plain) * chosen).sum()), tokens)}
        if options.kl_weight:
            gaps = (experience.kept["starting"] - log_probs).clamp(max=_MOST_LOG_RATIO)
            divergence = ((gaps.exp() - gaps - 1) * chosen).sum()
            total = total + options.kl_weight * divergence
            stats["kl"] = MeanStat(divergence.item(), tokens)
        return LossOutput(total, stats)
