"""The non-redundancy metric RoViST-NR (Wang, Han and Poon 2022)."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from math import comb
from statistics import fmean

from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer
from nltk.tokenize.punkt import PunktParameters

from storyctl.api import Corpus, Options, Passage, tidy
from storyctl.text.sentences import is_abbreviation
from storyctl_plugins.metrics.story_measure import StoryMeasure

_CHUNK = 4


class _Abbreviations:
    """storyctl's abbreviations as Punkt looks them up, in place of the table that it downloads."""

    def __contains__(self, word: str) -> bool:
        return is_abbreviation(f"{word}.")


class NonRedundancy(StoryMeasure):
    """A metric of how little a story repeats itself.

    It is 1 minus the mean of two overlaps: that between all pairs of sentences, and that between a
    sentence's adjacent chunks of four tokens. Sentences and words are cut by NLTK's rules under
    every protocol and keep their case, and each sentence loses its last token. The signature names
    these rules as `rule:2`, and a score without that part does not compare.
    """

    higher_is_better = True
    reads = ()

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        parameters = PunktParameters()
        parameters.abbrev_types = _Abbreviations()
        self._sentences_of = PunktSentenceTokenizer(parameters).tokenize
        self._words_of = NLTKWordTokenizer().tokenize

    def measure(self, passages: Sequence[Passage], corpus: Corpus) -> list[float]:
        return [_non_redundancy(self._sentences(passage)) for passage in passages]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        # The first rule, which signatures did not name, used VIST's tokens and whole chunks only.
        return {"rule": 2}

    def _sentences(self, passage: Passage) -> list[tuple[str, ...]]:
        texts = (
            text for part in passage.story.sentences for text in self._sentences_of(tidy(part))
        )
        # The last token is taken to be the full stop, whatever it is.
        return [tuple(self._words_of(text)[:-1]) for text in texts]


def _non_redundancy(sentences: Sequence[tuple[str, ...]]) -> float:
    if not sentences:
        return 0.0
    within = [_overlap(*pair) for words in sentences for pair in pairwise(_chunks(words))]
    return 1 - (_between(sentences) + (fmean(within) if within else 0.0)) / 2


def _chunks(words: Sequence[str]) -> list[Counter[str]]:
    return [Counter(words[start : start + _CHUNK]) for start in range(0, len(words), _CHUNK)]


def _between(sentences: Sequence[tuple[str, ...]]) -> float:
    """The mean overlap of all pairs of sentences, but for those in which neither has a word."""
    # A model that loops writes one sentence thousands of times, so each is compared only once.
    uses = Counter(sentences)
    bags = [(Counter(words), times) for words, times in uses.items() if words]
    total = sum(comb(times, 2) * _overlap(bag, bag) for bag, times in bags)
    total += sum(m * n * _overlap(one, other) for (one, m), (other, n) in combinations(bags, 2))
    return total / max(1, comb(len(sentences), 2) - comb(uses[()], 2))


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    """The matches between two texts, divided by the number of their distinct words.

    Every pair of equal tokens counts, so this can exceed 1.
    """
    if not (shared := first.keys() & second.keys()):
        return 0.0
    matches = sum(first[word] * second[word] for word in shared)
    return matches / (len(first) + len(second) - len(shared))
