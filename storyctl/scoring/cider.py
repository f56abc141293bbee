"""CIDEr-D (Vedantam et al. 2015), with pycocoevalcap's arithmetic."""

from collections.abc import Sequence

import numpy as np

from storyctl.records import Floats
from storyctl.scoring.metric import UndefinedScoreError
from storyctl.scoring.ngrams import MAX_ORDER, Entries, NgramTable

_SIGMA = 6.0


def require_documents(references: Sequence[Sequence[str]]) -> None:
    """Raise `UndefinedScoreError` unless some items have different references.

    An n-gram in every item's references weighs nothing, so one item would give a bare 0.
    """
    first = set(references[0]) if references else set()
    if all(set(texts) == first for texts in references):
        given = "one item" if len(references) < 2 else "items that all have the same references"
        raise UndefinedScoreError(
            f"CIDEr is undefined for {given}: it weighs words by how few items' references "
            "hold them.",
            hint="Take those frequencies from a larger reference set, "
            "with --set metric.cider.frequencies=FILE.",
        )


def cider_scores(table: NgramTable, *, documents_from: int = 0) -> Floats:
    """Each item's score, from 0 to 10.

    Document frequencies come from the references of the items numbered `documents_from` and up.
    """
    partner = table.prediction[table.item]
    similarity = np.zeros(len(table.item))
    for entries in table.orders:
        squared_idf = _idf(table, entries, documents_from)[entries.ngram] ** 2
        cell_sizes = np.diff(entries.cells, append=len(entries.count))
        predicted = np.repeat(table.predicted_counts(entries), cell_sizes)
        weights = entries.count * squared_idf
        shared = np.minimum(predicted, entries.count) * weights
        overlap = np.bincount(entries.text, shared, len(similarity))
        norm = np.sqrt(np.bincount(entries.text, entries.count * weights, len(similarity)))
        norms = norm * norm[partner]
        similarity += overlap / np.where(norms > 0, norms, 1)
    # The original measures length in bigrams.
    bigrams = np.maximum(table.length - 1, 0)
    similarity *= np.exp(-((bigrams - bigrams[partner]) ** 2) / (2 * _SIGMA**2))
    totals = np.bincount(table.item, similarity * table.is_reference)
    return 10 * totals / MAX_ORDER / (np.bincount(table.item) - 1).clip(1)


def _idf(table: NgramTable, entries: Entries, documents_from: int) -> Floats:
    # A cell's prediction comes first, so its last entry tells whether a reference is in it.
    last = np.append(entries.cells, len(entries.text))[1:] - 1
    text = entries.text[last]
    counts = table.is_reference[text] & (table.item[text] >= documents_from)
    frequency = np.bincount(entries.ngram[last], counts)
    return np.log(table.size - documents_from) - np.log(np.maximum(frequency, 1))
