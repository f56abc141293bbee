"""Sentence BLEU for a few short texts at a time, and the reward of BLEU-RL.

The metrics' tables pay off on a corpus. For one sentence, dictionaries are faster.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import exp, log
from statistics import fmean

from storyctl.api import Example, Reward, words_of

Words = tuple[str, ...]
Counts = dict[Words, int]

REMEMBERED = 8192
"""How many texts a cache holds: a step's samples share references, and rewards share samples."""


def ngram_counts(words: Words, order: int) -> Counts:
    counts: Counts = {}
    for start in range(len(words) - order + 1):
        ngram = words[start : start + order]
        counts[ngram] = counts.get(ngram, 0) + 1
    return counts


class References:
    """The counts that BLEU needs from some reference texts.

    They are each n-gram's largest count in any one text, and the texts' lengths.
    """

    def __init__(self, texts: Iterable[Words] = (), *, orders: int = 4) -> None:
        self._orders = range(1, orders + 1)
        self.counts: Counts = {}
        self._lengths: list[int] = []
        for words in texts:
            self.add(len(words), self.count(words))

    def count(self, words: Words) -> list[Counts]:
        return [ngram_counts(words, order) for order in self._orders]

    def add(self, length: int, counted: Sequence[Counts]) -> None:
        self._lengths.append(length)
        largest = self.counts
        for counts in counted:
            for ngram, count in counts.items():
                if count > largest.get(ngram, 0):
                    largest[ngram] = count

    def brevity_penalty(self, length: int, *, floor: int = 0) -> float:
        """BLEU's penalty for a text of this length.

        It is against the closest length, the shorter on a tie, raised to at least `floor`.
        """
        closest = min(self._lengths, key=lambda other: (abs(other - length), other))
        return exp(min(0.0, 1 - max(closest, floor) / length))

    def bleu(self, length: int, counted: Sequence[Counts], *, lowest_order: int = 1) -> float:
        """Sentence BLEU. The k-th order without a match counts as 1 / 2^k of one.

        It is 0 where no word matches, even if single words are not among the orders.
        """
        largest = self.counts
        if largest.keys().isdisjoint(counted[0]):
            return 0.0
        total, unmatched = 0.0, 0
        orders = self._orders[lowest_order - 1 :]
        for order in orders:
            counts = counted[order - 1]
            matches = sum([min(counts[key], largest[key]) for key in counts if key in largest])
            unmatched += not matches
            total += log((matches or 0.5**unmatched) / max(1, length - order + 1))
        return self.brevity_penalty(length) * exp(total / len(orders))


class Bleu(Reward):
    """A reward of each sentence's BLEU against the human sentence that it stands in for.

    The k-th n-gram length that has no match counts as 1/2^k of a match. As a metric it is the mean
    over the human stories, which training takes one at a time.
    """

    reads = ("references",)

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
