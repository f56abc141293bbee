"""Metrics of length, repetition and diversity, which show what overlap scores hide."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from storyctl.api import (
    Corpus,
    Floats,
    Item,
    Metric,
    NgramTable,
    UndefinedScoreError,
    bleu_scores,
    cider_scores,
    require_documents,
)
from storyctl.scoring.ngrams import MAX_ORDER, bleu_statistics
from storyctl_plugins.metrics.story_measure import refuse_endless

_Paragraphs = Sequence[Sequence[str]]
# A table of n-grams takes about 150 bytes a token while it is built.
_TOKENS_AT_ONCE = 1_000_000


class Length(Metric):
    """The mean number of tokens in a story. It is not multiplied by 100."""

    scale = 1.0
    whole_stories = True
    needs_references = False
    reads = ()

    def statistics(self, corpus: Corpus) -> list[int]:
        return [len(text.split()) for text in corpus.predictions]


class Distinct(Metric):
    """The share of the corpus's 1- to 4-grams that are distinct (Li et al. 2016).

    An n-gram used k times gives each use 1/k, so that the items' rows add up to the count.
    """

    higher_is_better = True
    whole_stories = True
    needs_references = False
    resamplable = False
    reads = ()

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
    """The share of sentences that equal an earlier one in their story."""

    higher_is_better = False
    whole_stories = True
    needs_references = False
    reads = ()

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
    reads = ()

    def statistics(self, corpus: Corpus) -> list[float]:
        stories = [tuple(text.split()) for text in corpus.predictions]
        uses = Counter(stories)
        return [1 / uses[story] if story else 0 for story in stories]


class StockSentences(Metric):
    """The share of a system's sentences that it also wrote, word for word, for another album.

    It shows blandness that CIDEr does not, and grows with the number of albums.
    """

    higher_is_better = False
    whole_stories = True
    needs_references = False
    resamplable = False
    reads = ()

    def statistics(self, corpus: Corpus) -> list[tuple[int, int]]:
        stories = [
            [words for text in item.prediction.sentences if (words := tuple(text.split()))]
            for item in corpus.items
        ]
        albums: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for item, sentences in zip(corpus.items, stories, strict=True):
            for sentence in sentences:
                albums[sentence].add(self._album(item))
        return [(sum(len(albums[s]) > 1 for s in story), len(story)) for story in stories]

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        return totals[..., 0] / totals[..., 1].clip(1)

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"albums": len(set(map(self._album, corpus.items)))}

    def _album(self, item: Item) -> str:
        return item.references[0].story.album or item.prediction.story.album or item.id


class _WithinParagraphs(Metric):
    """The base of metrics of how much a paragraph's sentences differ.

    They follow Wang and Chan 2019, as Ilinykh and Dobnik 2020 do. Paragraphs of one sentence have
    no score, and are left out of the mean. A model that loops writes one sentence a thousand times,
    so each different sentence is compared only once.
    """

    whole_stories = True
    title: str
    reads = ()

    def statistics(self, corpus: Corpus) -> Floats:
        refuse_endless((item.prediction for item in corpus.items), self.title)
        paragraphs = [[s for s in item.prediction.sentences if s.strip()] for item in corpus.items]
        rows = np.zeros((len(paragraphs), 2))
        if not (scored := [row for row, sentences in enumerate(paragraphs) if len(sentences) > 1]):
            raise UndefinedScoreError(
                "mBLEU and self-CIDEr compare a text's sentences, and no text here has two."
            )
        batches = _batches([paragraphs[row] for row in scored])
        rows[scored, 0] = [score for some in batches for score in self.of_paragraphs(some, corpus)]
        rows[scored, 1] = 1
        return rows

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        return totals[..., 0] / totals[..., 1]

    @abstractmethod
    def of_paragraphs(self, paragraphs: _Paragraphs, corpus: Corpus) -> list[float]: ...


class MutualBleu(_WithinParagraphs):
    """The BLEU of each sentence against the others of its paragraph.

    The score is the mean over sentences and over BLEU-1 to 4. Lower is more diverse.
    """

    higher_is_better = False
    title = "mBLEU"
    needs_references = False

    def of_paragraphs(self, paragraphs: _Paragraphs, corpus: Corpus) -> list[float]:
        uses = list(map(Counter, paragraphs))
        table = NgramTable(
            [sentence for times in uses for sentence in times],
            [[s for s in times if s != own or times[s] > 1] for times in uses for own in times],
        )
        parts = _parts(bleu_scores(bleu_statistics(table)).mean(axis=1), list(map(len, uses)))
        return [
            np.average(part, weights=list(times.values()))
            for part, times in zip(parts, uses, strict=True)
        ]


class SelfCider(_WithinParagraphs):
    """A paragraph's diversity: the spread of the eigenvalues of its sentences' pairwise CIDEr-D.

    Higher is more diverse. A paragraph of one sentence has neither this score nor `mbleu`.
    """

    higher_is_better = True
    title = "Self-CIDEr"

    def of_paragraphs(self, paragraphs: _Paragraphs, corpus: Corpus) -> list[float]:
        require_documents(corpus.references)
        pairs = list(map(_pairs_in, paragraphs))
        flat = [pair for paragraph in pairs for pair in paragraph]
        table = NgramTable(
            [first for first, _ in flat] + [""] * len(corpus.references),
            [[second] for _, second in flat] + corpus.references,
        )
        scores = cider_scores(table, documents_from=len(flat))[: len(flat)]
        parts = _parts(scores, list(map(len, pairs)))
        return [_spread(_kernel(*each)) for each in zip(paragraphs, pairs, parts, strict=True)]


def _batches(paragraphs: _Paragraphs) -> Iterator[_Paragraphs]:
    """Runs of paragraphs that fit one table, which holds a paragraph once for each sentence."""
    start = tokens = 0
    for end, paragraph in enumerate(paragraphs, 1):
        different = set(paragraph)
        tokens += len(different) * sum(len(sentence.split()) for sentence in different)
        if tokens >= _TOKENS_AT_ONCE or end == len(paragraphs):
            yield paragraphs[start:end]
            start, tokens = end, 0


def _pairs_in(paragraph: Sequence[str]) -> list[tuple[str, str]]:
    """The different pairs of a sentence with itself or with a later one."""
    last = {sentence: place for place, sentence in enumerate(paragraph)}
    first = {sentence: paragraph.index(sentence) for sentence in last}
    return [(one, other) for one in first for other in last if first[one] <= last[other]]


def _kernel(paragraph: Sequence[str], pairs: Sequence[tuple[str, str]], scores: Floats) -> Floats:
    """Each sentence's CIDEr-D with each later one [S, S], mirrored."""
    numbers = {sentence: number for number, sentence in enumerate(dict.fromkeys(paragraph))}
    different = np.zeros((len(numbers), len(numbers)))
    for (one, other), score in zip(pairs, scores, strict=True):
        different[numbers[one], numbers[other]] = score
    order = [numbers[sentence] for sentence in paragraph]
    upper = np.triu(different[np.ix_(order, order)])
    return upper + np.triu(upper, 1).T


def _spread(kernel: Floats) -> float:
    roots = np.sqrt(np.linalg.svd(kernel, compute_uv=False, hermitian=True))
    return float(np.log(roots.sum() / roots[0]) / np.log(len(kernel))) if roots[0] else 0.0


def _parts(values: Floats, sizes: list[int]) -> list[Floats]:
    return np.split(values, np.cumsum(sizes)[:-1])
