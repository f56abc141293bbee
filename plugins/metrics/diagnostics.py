"""Plain counts that show what overlap scores hide: short, repetitive or identical stories."""

from collections import Counter, defaultdict

import numpy as np

from storyctl.api import Corpus, Floats, Metric, NgramTable
from storyctl.scoring.ngrams import MAX_ORDER


class Length(Metric):
    """The mean number of tokens in a story."""

    scale = 1.0
    whole_stories = True
    needs_references = False

    def statistics(self, corpus: Corpus) -> list[int]:
        return [len(text.split()) for text in corpus.predictions]


class Distinct(Metric):
    """Distinct n-grams over all n-grams in the corpus (Li et al. 2016).

    An n-gram used k times gives each use 1/k, so that the items' rows add up to the count.
    """

    higher_is_better = True
    whole_stories = True
    needs_references = False
    resamplable = False

    def statistics(self, corpus: Corpus) -> Floats:
        table = NgramTable(corpus.predictions, [()] * len(corpus.items))
        distinct, every = [], []
        for entries in table.orders:
            uses = np.bincount(entries.ngram, entries.count)[entries.ngram]
            distinct.append(np.bincount(entries.text, entries.count / uses, table.size))
            every.append(np.bincount(entries.text, entries.count, table.size))
        return np.column_stack([*distinct, *every]).astype(np.float64)

    def aggregate(self, totals: Floats, count: Floats) -> dict[str, Floats]:
        shares = totals[..., :MAX_ORDER] / totals[..., MAX_ORDER:].clip(1)
        return {f"distinct-{index + 1}": shares[..., index] for index in range(MAX_ORDER)}


class RepeatedSentences(Metric):
    """Sentences that equal an earlier one in their story, over all sentences."""

    higher_is_better = False
    whole_stories = True
    needs_references = False

    def statistics(self, corpus: Corpus) -> list[tuple[int, int]]:
        rows = []
        for item in corpus.items:
            sentences = [words for text in item.prediction.sentences if (words := text.split())]
            rows.append((len(sentences) - len(set(map(tuple, sentences))), len(sentences)))
        return rows

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        return totals[..., 0] / totals[..., 1].clip(1)


class DistinctStories(Metric):
    """The number of different stories, as a share of all."""

    higher_is_better = True
    whole_stories = True
    needs_references = False
    resamplable = False

    def statistics(self, corpus: Corpus) -> list[float]:
        stories = [tuple(text.split()) for text in corpus.predictions]
        uses = Counter(stories)
        return [1 / uses[story] if story else 0 for story in stories]


class StockSentences(Metric):
    """The share of a system's sentences that it also wrote, word for word, for another album."""

    higher_is_better = False
    whole_stories = True
    needs_references = False
    resamplable = False

    def statistics(self, corpus: Corpus) -> list[tuple[int, int]]:
        stories = [
            [words for text in item.prediction.sentences if (words := tuple(text.split()))]
            for item in corpus.items
        ]
        albums: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for item, sentences in zip(corpus.items, stories, strict=True):
            album = item.references[0].story.album or item.prediction.story.album or item.id
            for sentence in sentences:
                albums[sentence].add(album)
        return [(sum(len(albums[s]) > 1 for s in story), len(story)) for story in stories]

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        return totals[..., 0] / totals[..., 1].clip(1)
