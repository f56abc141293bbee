"""Several rewards, weighted and summed. Each reads VIST's tokens unless it asks for prose."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from storyctl import registry
from storyctl.errors import StoryctlError
from storyctl.options import parse_options
from storyctl.records import Floats, Story
from storyctl.rewards.reward import CombinedReward, Example, Reward, RewardContext
from storyctl.text.preparation import words_of

_LEAST_DEVIATION = 1e-4


@dataclass(frozen=True, kw_only=True)
class WeightedReward:
    """One reward of a mix, with its name and weight. Its crashes are blamed on its plugin."""

    name: str
    weight: float
    reward: Reward

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> Floats:
        """The reward's value for each sentence, unweighted and checked against the contract."""
        if not self.reward.reads_prose:
            examples = list(map(example_in_tokens, examples))
            stories = list(map(in_tokens, stories))
        with registry.plugin_errors("reward", self.name):
            values = np.asarray(self.reward.values(examples, stories), dtype=np.float64)
            count = sum(map(len, stories))
            if values.shape != (count,) or not np.isfinite(values).all():
                raise ValueError(f"it must give {count:,} finite values, one a sentence")
        return values

    def check(self, context: RewardContext) -> None:
        with registry.plugin_errors("reward", self.name):
            self.reward.check(self._as_wanted(context))

    def prepare(self, context: RewardContext) -> None:
        with registry.plugin_errors("reward", self.name):
            self.reward.prepare(self._as_wanted(context))

    def _as_wanted(self, context: RewardContext) -> RewardContext:
        return context if self.reward.reads_prose else context_in_tokens(context)


def standardised_sum(
    rewards: Sequence[WeightedReward], values: Mapping[str, Floats], groups: Any
) -> Floats:
    """Each reward's standard score within the numbered `groups`, weighted and summed.

    So no reward counts for more by having a wider range. One that a group agrees on counts nothing.
    """
    sizes, total = np.bincount(groups), np.zeros(len(groups))
    for reward in rewards:
        centred = values[reward.name] - (np.bincount(groups, values[reward.name]) / sizes)[groups]
        deviations = np.sqrt(np.bincount(groups, centred**2) / sizes)
        total += reward.weight * centred / (deviations[groups] + _LEAST_DEVIATION)
    return total


def choose_rewards(
    names: Sequence[str], options: Mapping[str, Any], *, section: str = "reward"
) -> list[WeightedReward]:
    """Build the named rewards with their options.

    Each of `names` is `NAME` or `NAME=WEIGHT`. The weights of a repeated reward add up.
    """
    rewards: dict[str, WeightedReward] = {}

    def add(name: str, factor: float) -> None:
        cls = registry.load_subclass("reward", name, Reward, CombinedReward)
        settings = parse_options(cls.Options, options.get(name, {}), section=f"{section}.{name}")
        weight = factor * getattr(settings, "weight", 1.0)
        if issubclass(cls, CombinedReward):
            for part in cls.parts:
                add(part, weight)
        elif name in rewards:
            rewards[name] = replace(rewards[name], weight=rewards[name].weight + weight)
        else:
            with registry.plugin_errors("reward", name):
                rewards[name] = WeightedReward(name=name, weight=weight, reward=cls(settings))

    for spec in (part for name in names for part in name.split(",") if part.strip()):
        add(*name_and_weight(spec))
    return list(rewards.values())


def name_and_weight(spec: str) -> tuple[str, float]:
    name, equals, text = spec.partition("=")
    try:
        weight = float(text) if equals else 1.0
    except ValueError:
        weight = np.nan
    if not np.isfinite(weight):
        raise StoryctlError(
            f"Cannot read the reward {spec}.", hint="Write NAME or NAME=WEIGHT, as in cider=0.5."
        )
    return name.strip(), weight


def in_tokens(sentences: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_sentence, sentences))


# The samples of one story share its example.
@lru_cache(maxsize=256)
def example_in_tokens(example: Example) -> Example:
    return replace(
        example,
        own=tuple(map(in_tokens, example.own)),
        written_for=tuple(map(in_tokens, example.written_for)),
        album=_stories(example.album),
    )


def context_in_tokens(context: RewardContext) -> RewardContext:
    return replace(
        context, stories=_stories(context.stories), validation=_stories(context.validation)
    )


def _stories(stories: Iterable[Story]) -> tuple[Story, ...]:
    return tuple(replace(story, sentences=in_tokens(story.sentences)) for story in stories)


# Large enough for all of VIST, whose sentences come round in every epoch.
@lru_cache(maxsize=2**18)
def _sentence(sentence: str) -> str:
    return " ".join(words_of(sentence))
