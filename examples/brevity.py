"""A whole plugin in one file: `storyctl --plugin brevity.py train --reward brevity`."""

from collections.abc import Sequence

from storyctl.api import Example, PluginSpec, Reward, RewardOptions, hookimpl


@hookimpl
def storyctl_rewards() -> list[PluginSpec]:
    return [PluginSpec("brevity", "Sentences that keep to a length", "brevity:Brevity")]


class BrevityOptions(RewardOptions):
    most: int = 12


class Brevity(Reward):
    Options = BrevityOptions
    needs_references = False

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        lengths = (len(sentence.split()) for story in stories for sentence in story)
        return [float(0 < length <= self.options.most) for length in lengths]
