"""GRPO (Shao et al. 2024). A group is the samples of one input, at one sentence's position."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import field_validator
from torch import Tensor, nn

from storyctl.api import (
    Batch,
    Floats,
    LossOutput,
    MeanStat,
    ObjectiveContext,
    Rollout,
    Story,
    TeacherForced,
    standardised_sum,
)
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
        decoder = context.decoder
        self.passes = options.passes
        # Only what training changes is copied, so a frozen model under adapters is held once.
        saved = decoder.state_dict().keys()
        tensors = (*decoder.named_parameters(), *decoder.named_buffers())
        changing = {name: tensor for name, tensor in tensors if name in saved and options.kl_weight}
        self._changing, self.starting_policy = list(changing), nn.Module()
        for number, tensor in enumerate(changing.values()):
            self.starting_policy.register_buffer(str(number), tensor.detach().clone())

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
            gaps = (self._starting_log_probs(experience) - log_probs).clamp(max=_MOST_LOG_RATIO)
            divergence = ((gaps.exp() - gaps - 1) * chosen).sum()
            total = total + options.kl_weight * divergence
            stats["kl"] = MeanStat(divergence.item(), tokens)
        return LossOutput(total, stats)

    @torch.no_grad()
    def _starting_log_probs(self, experience: Experience) -> Tensor:
        if "starting" not in experience.kept:
            weights = dict(zip(self._changing, self.starting_policy.buffers(), strict=True))
            forced = self.sampler.rescore(experience.rollout, weights)
            experience.kept["starting"] = forced.log_probs
        return experience.kept["starting"]
