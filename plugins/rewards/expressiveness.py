"""Expressiveness (Hu et al. 2020): how little a sentence repeats those before it."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from storyctl.api import Example, Reward, RewardOptions, words_of
from storyctl_plugins.rewards.overlap import References


class ExpressivenessOptions(RewardOptions):
    """The options of the expressiveness reward.

    The released code has `lowest_order` 1, and gives an `empty` sentence 1.

    At the level `story`, each sentence earns the mean over its whole story or paragraph.
    """

    level: Literal["sentence", "story"] = "sentence"
    lowest_order: int = Field(2, ge=1, le=4)
    empty: float = Field(0.0, ge=0, le=1)


class Expressiveness(Reward):
    """A reward for sentences that share few n-grams with those before them."""

    Options = ExpressivenessOptions
    options: ExpressivenessOptions
    needs_references = False

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        values = [list(self._of_story(story)) for story in stories]
        if self.options.level == "story":
            return [fmean(story) for story in values for _ in story]
        return [value for story in values for value in story]

    def _of_story(self, story: Sequence[str]) -> Iterator[float]:
        earlier, lowest = References(), self.options.lowest_order
        for words in map(words_of, story):
            if not words:
                yield self.options.empty
                continue
            counted = earlier.count(words)
            yield 1 - earlier.bleu(len(words), counted, lowest_order=lowest)
            earlier.add(len(words), counted)
