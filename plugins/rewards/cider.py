"""CIDEr-D as the reward of self-critical training (Rennie et al. 2017)."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import exp, hypot, log
from typing import Literal, NamedTuple

import numpy as np

from storyctl.api import (
    Example,
    Reward,
    RewardContext,
    RewardOptions,
    UndefinedScoreError,
    words_of,
)
from storyctl.rewards import Examples
from storyctl_plugins.rewards.bleu import REMEMBERED, Words, ngram_counts

_ORDERS = (1, 2, 3, 4)
_END = "<end of sentence>"


class CiderOptions(RewardOptions):
    """The options of the CIDEr reward."""

    level: Literal["story", "sentence"] = "story"
    """Scores the whole story against the album's, or each sentence against its photo's."""
    end: bool = True
    """Counts a sentence's end as a word, so that a dangling "with a" costs something."""


class _Vector(NamedTuple):
    """For each order, the weight of each n-gram, and their Euclidean norm."""

    weights: list[dict[Words, float]]
    norms: list[float]
    bigrams: int


class Cider(Reward):
    """A reward of CIDEr-D against the human texts, for each sentence or for its whole story.

    The n-gram frequencies are the training data's.
    """

    Options = CiderOptions
    options: CiderOptions
    reads = ("references",)

    def prepare(self, context: RewardContext) -> None:
        examples = map(Examples(context.stories).of, context.stories)
        documents = {texts for example in examples for texts in self._references(example)}
        if len(documents) < 2:
            raise UndefinedScoreError(
                "The cider reward weighs words by how few albums or photos have them, "
                "and there is only one.",
                hint="Use more stories.",
            )
        # Hashes take a tenth of the memory of n-grams, and those seen once need no entry at all.
        hashes = np.concatenate([self._hashes(texts) for texts in documents])
        keys, frequencies = np.unique(hashes, return_counts=True)
        self._rarest, is_shared = log(len(documents)), frequencies > 1
        weights = self._rarest - np.log(frequencies[is_shared])
        self._idf = dict(zip(keys[is_shared].tolist(), weights.tolist(), strict=True))
        self._reference = lru_cache(maxsize=REMEMBERED)(self._vector)

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        values: list[float] = []
        for example, story in zip(examples, stories, strict=True):
            references = self._references(example)
            if self.options.level == "story":
                values += [self._score(story, references[0])] * len(story)
            else:
                values += map(self._score, zip(story), references)
        return values

    def _references(self, example: Example) -> list[tuple[tuple[str, ...], ...]]:
        """The texts, each a tuple of sentences, for the story or else for each of its sentences."""
        if self.options.level == "story":
            return [tuple(story.sentences for story in example.album)]
        return [tuple(zip(sentences)) for sentences in example.written_for]

    def _words(self, text: Iterable[str]) -> Words:
        end = (_END,) if self.options.end else ()
        return tuple(word for words in map(words_of, text) if words for word in words + end)

    def _hashes(self, texts: Iterable[Sequence[str]]) -> np.ndarray:
        found = {
            hash(ngram)
            for words in map(self._words, texts)
            for order in _ORDERS
            for ngram in ngram_counts(words, order)
        }
        return np.fromiter(found, np.int64, len(found))

    def _vector(self, text: Sequence[str]) -> _Vector:
        words, idf, rarest = self._words(text), self._idf.get, self._rarest
        weights = [
            {key: count * idf(hash(key), rarest) for key, count in ngram_counts(words, n).items()}
            for n in _ORDERS
        ]
        return _Vector(weights, [hypot(*w.values()) for w in weights], max(len(words) - 1, 0))

    def _score(self, text: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        ours, total = self._vector(text), 0.0
        for theirs in map(self._reference, references):
            similarity = 0.0
            for mine, other, norm, other_norm in zip(
                ours.weights, theirs.weights, ours.norms, theirs.norms, strict=True
            ):
                shared = [min(mine[key], other[key]) * other[key] for key in mine if key in other]
                # No longer n-gram can match either.
                if not shared:
                    break
                similarity += sum(shared) / (norm * other_norm or 1)
            total += similarity * exp(-((ours.bigrams - theirs.bigrams) ** 2) / 72)
        return 10 * total / len(_ORDERS) / len(references)
