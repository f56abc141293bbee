"""Maximum likelihood plus REINFORCE. ReCo-RL, SCST and AREL differ in baseline and in rewards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from storyctl.contracts.metric import Floats
from storyctl.errors import StoryctlError
from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder
from storyctl.nn.learned_reward import LearnedReward
from storyctl.records import Story
from storyctl.scoring.examples import Examples
from storyctl.scoring.reward_mix import Term
from storyctl.training.health import text_tallies
from storyctl.training.likelihood import MaximumLikelihood
from storyctl.training.objective import Outcome, Tally
from storyctl.training.rollouts import Rollout, Sampler, without_dropout
from storyctl.training.settings import RlOptions


class PolicyGradient(MaximumLikelihood):
    """Each sentence earns its own reward, with no credit from later ones (Hu et al. 2020).

    Outside training it only measures: the loss, the entropy, and how learned rewards judge.
    """

    def __init__(
        self, decoder: Decoder[Any], terms: Sequence[Term], examples: Examples, options: RlOptions
    ) -> None:
        super().__init__(decoder)
        self._terms, self._examples, self._options = terms, examples, options
        self.sampler = Sampler(decoder, options)
        self._learned = {t.name: t.reward for t in terms if isinstance(t.reward, LearnedReward)}
        self.learned_rewards = nn.ModuleList(self._learned.values())
        self.critic = _critic_for(decoder) if options.baseline == "critic" else None
        self._is_rewards_turn = False

    def begin_step(self, step: int, epoch: float) -> None:
        self.decoder.begin_step("rl", epoch)
        # A learned reward goes first, because at the start it knows nothing.
        self._is_rewards_turn = bool(self._learned) and step // self._options.turn % 2 == 0

    def forward(self, batch: Batch, stories: Sequence[Story]) -> Outcome:
        options, names = self._options, [story.id for story in stories]
        if not self.training:
            return self._measure(batch, stories, self.sampler.draw(batch, names, 1, seed=0))
        seed = int(torch.randint(2**62, ()))
        if self._is_rewards_turn:
            return self._judge(batch, stories, self.sampler.draw(batch, names, 1, seed))
        rollout = self.sampler.draw(batch, names, options.group_size, seed)
        loss, tallies = self.reinforce(batch, stories, rollout)
        if not options.mle_weight:
            return Outcome(options.rl_weight * loss, tallies)
        human = self.likelihood(batch, stories, by_token=options.normalise == "tokens")
        total = options.mle_weight * human.loss + options.rl_weight * loss
        return Outcome(total, {**human.tallies, **tallies})

    def reinforce(self, batch: Batch, stories: Sequence[Story], rollout: Rollout) -> Outcome:
        """-Σ (reward - baseline) log p(sentence) / Z (Hu et al. 2020, Eq. 18)."""
        rewards, tallies = self._rewards(stories, rollout)
        forced, lengths = self.sampler.rescore(rollout), rollout.lengths
        log_probs = forced.log_probs
        chosen = log_probs.new_tensor(self.sampler.was_chosen(rollout))
        centred = rewards - self._baselines(batch, stories, rollout, rewards)
        advantages = log_probs.new_tensor(np.repeat(centred, lengths))
        errors = log_probs.new_zeros(())
        if self.critic is not None and forced.states is not None:
            advantages = advantages - self.critic(forced.states.detach()).squeeze(1)
            errors = advantages.square().sum()
        total = errors - (advantages.detach() * chosen * log_probs).sum()
        count = len(lengths) if self._options.normalise == "sentences" else len(log_probs)
        return Outcome(
            total / count,
            tallies | {"entropy": _entropy(log_probs, chosen)} | text_tallies(rollout.texts),
        )

    def _baselines(
        self, batch: Batch, stories: Sequence[Story], rollout: Rollout, rewards: Floats
    ) -> Floats | float:
        slots = rollout.slots
        if self._options.baseline == "mean":
            return (np.bincount(slots, rewards) / np.bincount(slots))[slots]
        if self._options.baseline == "greedy":
            return self._rewards(stories, self.sampler.greedy(batch))[0][slots]
        return 0.0

    @torch.no_grad()
    def _rewards(
        self, stories: Sequence[Story], rollout: Rollout
    ) -> tuple[Floats, dict[str, Tally]]:
        examples = list(map(self._examples.of, stories))
        values = {}
        for term in self._terms:
            if learned := self._learned.get(term.name):
                with without_dropout(learned):
                    values[term.name] = learned(rollout.batch, rollout.texts).double().cpu().numpy()
            else:
                values[term.name] = term.values(
                    [examples[i] for i in rollout.inputs], rollout.texts
                )
        return weighted_sum(self._terms, values)

    def _judge(self, batch: Batch, stories: Sequence[Story], rollout: Rollout) -> Outcome:
        """The learned rewards' own loss, and how often they rank the human sentence higher."""
        human = [story.sentences for story in stories]
        loss, tallies = torch.zeros((), device=batch.mask.device), {}
        for name, reward in self._learned.items():
            theirs, ours = reward(batch, human), reward(rollout.batch, rollout.texts)
            loss = loss + reward.loss(theirs, ours)
            tallies[f"{name}-prefers-human"] = Tally(float((theirs > ours).sum()), len(ours))
        return Outcome(loss, tallies)

    def _measure(self, batch: Batch, stories: Sequence[Story], rollout: Rollout) -> Outcome:
        loss, tallies = self.likelihood(batch, stories)
        log_probs = self.sampler.rescore(rollout).log_probs
        entropy = _entropy(log_probs, log_probs.new_tensor(self.sampler.was_chosen(rollout)))
        judged = self._judge(batch, stories, rollout).tallies
        return Outcome(loss, {**tallies, "entropy": entropy, **judged})


def weighted_sum(
    terms: Sequence[Term], values: dict[str, Floats]
) -> tuple[Floats, dict[str, Tally]]:
    """Each sentence's reward, and tallies of it and of each term."""
    total = np.sum([term.weight * values[term.name] for term in terms], axis=0)
    # A metric that selects the weights may share a reward's name.
    named = {"reward": total} | {f"reward:{name}": found for name, found in values.items()}
    return total, {name: Tally(float(found.sum()), len(found)) for name, found in named.items()}


def _entropy(log_probs: Tensor, chosen: Tensor) -> Tally:
    """The mean surprise of sampled tokens is the policy's entropy, in nats a token."""
    return Tally(-float((log_probs.detach() * chosen).sum()), float(chosen.sum()))


def require_states(decoder: Decoder[Any]) -> int:
    if decoder.state_width is None:
        raise StoryctlError(
            "rl.baseline=critic reads the decoder's states, and this decoder gives none.",
            hint="Use --set rl.baseline=mean.",
        )
    return decoder.state_width


def _critic_for(decoder: Decoder[Any]) -> nn.Linear:
    critic = nn.Linear(require_states(decoder), 1)
    nn.init.zeros_(critic.weight)
    return critic
