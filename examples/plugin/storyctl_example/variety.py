"""A reward: the share of a sentence's words that its story has not used before."""

from collections.abc import Sequence

from storyctl.api import Example, Reward


class Variety(Reward):
    needs_references = False

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        values = []
        for story in stories:
            used: set[str] = set()
            for sentence in story:
                words = sentence.lower().split()
                values.append(len(set(words) - used) / max(1, len(words)))
                used.update(words)
        return values
