"""Plain counts that show what overlap scores hide: short, repetitive or identical stories."""

from collections import Counter

import numpy as np

from storyctl.api import MAX_ORDER, Corpus, Floats, Metric, NgramTable


class Length(Metric):
    scale = 1.0
    whole_stories = True
    needs_references = False

    def statistics(self, corpus: Corpus) -> list[int]:
        return [len(text.split()) for text in corpus.predictions]


class Distinct(Metric):
    """Distinct n-grams over all n-grams in the corpus (Li et al. 2016).

    An n-gram used k times gives each use 1/k, so that the items' rows add up to the count.
    """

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
    whole_stories = True
    needs_references = False
    resamplable = False

    def statistics(self, corpus: Corpus) -> list[float]:
        stories = [tuple(text.split()) for text in corpus.predictions]
        uses = Counter(stories)
        return [1 / uses[story] if story else 0 for story in stories]
