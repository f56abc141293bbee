"""The interface of the part-of-speech taggers that relevance uses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from storyctl_plugins.rewards.overlap import Words

Lemmas = list[str | None]
"""For each word of a sentence, its lemma if it is a common noun."""


class Tagger(ABC):
    """The base of taggers, which find a sentence's common nouns and their lemmas."""

    identity: str
    """Names the tagger and its version, in signatures and in the cache."""

    @abstractmethod
    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        """Give each sentence's lemmas. No sentence is empty."""
