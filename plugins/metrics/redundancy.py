"""The non-redundancy metric RoViST-NR (Wang, Han and Poon 2022)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from statistics import fmean

from storyctl.api import Corpus, Story, words_of
from storyctl_plugins.metrics.story_measure import StoryMeasure
from storyctl_plugins.rewards.overlap import Words

_CHUNK = 4


class NonRedundancy(StoryMeasure):
    """A metric of how little a story repeats itself.

    It is 1 minus the mean of the overlap between sentences and the overlap within them.
    """

    def measure(self, stories: Sequence[Story], corpus: Corpus) -> list[float]:
        return [_non_redundancy(story.sentences) if story.sentences else 0.0 for story in stories]


def _non_redundancy(texts: Sequence[str]) -> float:
    # The last token is taken to be the full stop, whatever it is.
    sentences = [words_of(text)[:-1] for text in texts]
    within = (pair for words in sentences for pair in pairwise(_chunks(words)))
    return 1 - (_mean_overlap(combinations(sentences, 2)) + _mean_overlap(within)) / 2


def _chunks(words: Words) -> list[Words]:
    return [words[start : start + _CHUNK] for start in range(0, len(words) - _CHUNK + 1, _CHUNK)]


def _mean_overlap(pairs: Iterable[tuple[Words, Words]]) -> float:
    overlaps = [_overlap(*pair) for pair in pairs]
    return fmean(overlaps) if overlaps else 0.0


def _overlap(first: Words, second: Words) -> float:
    """The matches between two texts, divided by the number of their distinct words.

    Every pair of equal tokens counts, so this can exceed 1.
    """
    counts = Counter(second)
    return sum(counts[word] for word in first) / max(1, len({*first, *second}))
