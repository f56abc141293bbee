"""Metrics of how much a paragraph's sentences differ (Wang and Chan 2019; Ilinykh and Dobnik 2020).

Paragraphs of one sentence have no score, and are left out of the mean.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from storyctl.api import (
    Corpus,
    Floats,
    Metric,
    NgramTable,
    UndefinedScoreError,
    bleu_scores,
    bleu_statistics,
    cider_scores,
    require_documents,
)
from storyctl_plugins.metrics.story_measure import refuse_endless

_Paragraphs = Sequence[Sequence[str]]
# A table of n-grams takes about 150 bytes a token while it is built.
_TOKENS_AT_ONCE = 1_000_000


class _WithinParagraphs(Metric):
    whole_stories = True
    title: str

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
        table = NgramTable(
            [sentence for paragraph in paragraphs for sentence in paragraph],
            [[*p[:place], *p[place + 1 :]] for p in paragraphs for place in range(len(p))],
        )
        scores = bleu_scores(bleu_statistics(table))
        return [part.mean() for part in _parts(scores, list(map(len, paragraphs)))]


class SelfCider(_WithinParagraphs):
    """A paragraph's diversity, from the spectrum of its sentences' pairwise CIDEr-D.

    Higher is more diverse.
    """

    higher_is_better = True
    title = "Self-CIDEr"

    def of_paragraphs(self, paragraphs: _Paragraphs, corpus: Corpus) -> list[float]:
        require_documents(corpus.references)
        pairs = [list(combinations_with_replacement(paragraph, 2)) for paragraph in paragraphs]
        flat = [pair for paragraph in pairs for pair in paragraph]
        table = NgramTable(
            [first for first, _ in flat] + [""] * len(corpus.references),
            [[second] for _, second in flat] + corpus.references,
        )
        scores = cider_scores(table, documents_from=len(flat))[: len(flat)]
        triangles = _parts(scores, list(map(len, pairs)))
        return list(map(_spread, triangles, map(len, paragraphs)))


def _batches(paragraphs: _Paragraphs) -> Iterator[_Paragraphs]:
    """Runs of paragraphs that fit one table, which holds a paragraph once for each sentence."""
    start = tokens = 0
    for end, paragraph in enumerate(paragraphs, 1):
        tokens += len(paragraph) * sum(len(sentence.split()) for sentence in paragraph)
        if tokens >= _TOKENS_AT_ONCE or end == len(paragraphs):
            yield paragraphs[start:end]
            start, tokens = end, 0


def _spread(triangle: Floats, size: int) -> float:
    kernel = np.zeros((size, size))
    upper = np.triu_indices(size)
    kernel[upper] = kernel.T[upper] = triangle
    roots = np.sqrt(np.linalg.svd(kernel, compute_uv=False))
    return float(np.log(roots.sum() / roots[0]) / np.log(size)) if roots[0] else 0.0


def _parts(values: Floats, sizes: list[int]) -> list[Floats]:
    return np.split(values, np.cumsum(sizes)[:-1])
