"""The networks that learn beside the decoder in REINFORCE: learned rewards, and the critic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from storyctl.api import (
    Batch,
    Decoder,
    Floats,
    LearnedReward,
    LossOutput,
    MeanStat,
    Rollout,
    Story,
    StoryctlError,
    TeacherForced,
    WeightedReward,
)
from storyctl.training.rollouts import without_dropout


class LearnedRewards(nn.Module):
    """The rewards of a mix that take turns with the decoder at being updated (Wang et al. 2018)."""

    def __init__(self, rewards: Sequence[WeightedReward]) -> None:
        super().__init__()
        self._networks = {r.name: r.reward for r in rewards if isinstance(r.reward, LearnedReward)}
        for number, network in enumerate(self._networks.values()):
            self.add_module(str(number), network)
        self.has_turn = False

    def begin_step(self, step: int, turn: int) -> None:
        # They go first, because at the start they know nothing.
        self.has_turn = bool(self._networks) and step // turn % 2 == 0

    @torch.no_grad()
    def values(self, rollout: Rollout) -> dict[str, Floats]:
        with without_dropout(self):
            return {
                name: network(rollout.batch, rollout.texts).cpu().double().numpy()
                for name, network in self._networks.items()
            }

    def loss(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, sentences: int
    ) -> LossOutput:
        """Their own loss, and how often each ranks the human sentence above the sampled one."""
        texts = [story.sentences for story in stories]
        loss, stats = torch.zeros((), device=batch.mask.device), {}
        for name, network in self._networks.items():
            human, sampled = network(batch, texts), network(rollout.batch, rollout.texts)
            loss = loss + network.loss(human, sampled) * (len(sampled) / sentences)
            stats[f"{name}-prefers-human"] = MeanStat(float((human > sampled).sum()), len(sampled))
        return LossOutput(loss, stats)


class Critic(nn.Linear):
    """A baseline that predicts a sentence's reward from the decoder's state at each token."""

    def __init__(self, decoder: Decoder[Any]) -> None:
        super().__init__(state_width(decoder), 1)
        nn.init.zeros_(self.weight)

    def baselines(self, forced: TeacherForced) -> Tensor:
        if forced.states is None:
            raise ValueError("the decoder has a state_width, and its forward gives no states")
        return self(forced.states.detach()).squeeze(1)


def state_width(decoder: Decoder[Any]) -> int:
    if decoder.state_width is None:
        raise StoryctlError(
            "rl.baseline=critic reads the decoder's states, and this decoder gives none.",
            hint="Use --set rl.baseline=mean.",
        )
    return decoder.state_width
