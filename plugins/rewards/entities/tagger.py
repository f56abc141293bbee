"""What relevance needs of a part-of-speech tagger."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from storyctl_plugins.rewards.overlap import Words

Lemmas = list[str | None]
"""For each word of a sentence, its lemma if it is a common noun."""


class Tagger(ABC):
    identity: str
    """Names the tagger and its version, in signatures and in the cache."""

    @abstractmethod
    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        """No sentence is empty."""
