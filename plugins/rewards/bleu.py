"""The reward of BLEU-RL."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from storyctl.api import Example, Reward, words_of
from storyctl_plugins.rewards.overlap import REMEMBERED, References


class Bleu(Reward):
    """A reward of each sentence's BLEU against the human sentence that it stands in for.

    As a metric it is the mean over the human stories, which training takes one at a time.
    """

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        return [
            _sentence_bleu(sentence, own)
            for example, story in zip(examples, stories, strict=True)
            for sentence, own in zip(story, example.own, strict=True)
        ]


def _sentence_bleu(sentence: str, own: Sequence[str]) -> float:
    words, references = words_of(sentence), [_reference(text) for text in own]
    counted = references[0].count(words)
    return fmean(reference.bleu(len(words), counted) for reference in references)


@lru_cache(maxsize=REMEMBERED)
def _reference(sentence: str) -> References:
    return References([words_of(sentence)])
