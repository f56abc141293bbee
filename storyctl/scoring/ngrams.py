"""BLEU (Papineni et al. 2002) and CIDEr-D (Vedantam et al. 2015), with pycocoevalcap's arithmetic.

Both read one table of a whole corpus's n-gram counts, which takes one sort for each order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from storyctl.records import Floats
from storyctl.scoring.metric import Corpus, UndefinedScoreError

MAX_ORDER = 4

Integers = NDArray[np.signedinteger[Any]]

# pycocoevalcap adds these above and below each fraction, in place of smoothing.
_ABOVE, _BELOW = 1e-15, 1e-9

_SIGMA = 6.0


@dataclass(frozen=True)
class Entries:
    """How often each text has each n-gram of one order, sorted by n-gram and then by text.

    A *cell* is a run of entries with one n-gram and one item; `cells` holds their starts.
    """

    ngram: Integers
    text: Integers
    count: Integers
    cells: Integers


class NgramTable:
    """The n-gram counts of a corpus's predictions and references, for BLEU and CIDEr.

    Texts are numbered item by item: the prediction, then its references.
    """

    def __init__(self, predictions: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        sizes = np.array([1 + len(texts) for texts in references])
        self.size = len(sizes)
        self.item = np.repeat(np.arange(self.size, dtype=np.int32), sizes)
        self.prediction = np.cumsum(sizes) - sizes
        self.is_reference = np.ones(len(self.item), dtype=bool)
        self.is_reference[self.prediction] = False

        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        words: list[int] = []
        ends = [0]
        for prediction, texts in zip(predictions, references, strict=True):
            for text in (prediction, *texts):
                words += map(numbers.__getitem__, text.split())
                ends.append(len(words))
        self.length = np.diff(ends)
        self.orders = self._count(np.array(words, dtype=np.int64), len(numbers))

    def predicted_counts(self, entries: Entries) -> Integers:
        """For each cell, how often the item's prediction has the n-gram."""
        first = entries.cells
        return entries.count[first] * ~self.is_reference[entries.text[first]]

    def _count(self, words: Integers, vocabulary: int) -> list[Entries]:
        text_at = np.repeat(np.arange(len(self.length), dtype=np.int32), self.length)
        words_left = np.cumsum(self.length)[text_at] - np.arange(len(words))
        ngram_at = np.zeros(len(words), dtype=np.int64)
        orders = []
        for offset in range(MAX_ORDER):
            starts = np.flatnonzero(words_left > offset)
            # An n-gram is the number of its first n - 1 words, and one more word.
            keys, ranking = _sorted_stably(ngram_at[starts] * vocabulary + words[starts + offset])
            starts = starts[ranking]
            text, new_ngram = text_at[starts], _changes(keys)
            ngram = np.cumsum(new_ngram, dtype=np.int32) - 1
            ngram_at[starts] = ngram
            first = np.flatnonzero(new_ngram | _changes(text))
            text = text[first]
            cells = np.flatnonzero(new_ngram[first] | _changes(self.item[text]))
            counts = np.diff(first, append=len(keys)).astype(np.int32)
            orders.append(Entries(ngram[first], text, counts, cells.astype(np.int32)))
        return orders


_tables: WeakKeyDictionary[Corpus, NgramTable] = WeakKeyDictionary()


def ngrams_of(corpus: Corpus) -> NgramTable:
    """The corpus's table, counted once for all the metrics that use it."""
    if corpus not in _tables:
        _tables[corpus] = NgramTable(corpus.predictions, corpus.references)
    return _tables[corpus]


def _changes(values: Integers) -> NDArray[np.bool_]:
    changes = np.ones(len(values), dtype=bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _sorted_stably(keys: Integers) -> tuple[Integers, Integers]:
    """The sorted keys, and where each came from."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        ranking = np.argsort(keys, kind="stable")
        return keys[ranking], ranking
    # NumPy sorts values several times faster than it ranks them, so positions ride in low bits.
    packed = np.sort(keys << bits | np.arange(len(keys)))
    return packed >> bits, packed & (1 << bits) - 1


def bleu_statistics(table: NgramTable) -> Floats:
    """Count what BLEU needs for each item.

    [N, 9]: clipped matches of each order, n-grams of each order, closest reference length.
    """
    matches = []
    for entries in table.orders:
        clipped = np.minimum(table.predicted_counts(entries), _allowed(table, entries))
        matches.append(np.bincount(table.item[entries.text[entries.cells]], clipped, table.size))
    length = table.length[table.prediction]
    closest = _closest_lengths(table, length[table.item])
    return np.column_stack([*matches, *_ngram_counts(length), closest]).astype(np.float64)


def bleu_totals_if_fixed(table: NgramTable) -> Floats:
    """[N, 9]: the corpus's sums of statistics, if prediction n were given for every item."""
    matches = np.zeros((MAX_ORDER, table.size))
    for found, entries in zip(matches, table.orders, strict=True):
        ngram, allowed = entries.ngram[entries.cells], _allowed(table, entries)
        item, uses = table.item[entries.text[entries.cells]], table.predicted_counts(entries)
        # An n-gram's k-th use matches in each item whose references allow it k times.
        while (used := uses > 0).any():
            items_allowing = np.bincount(ngram, allowed > 0)
            found += np.bincount(item[used], items_allowing[ngram[used]], table.size)
            left = (uses > 1) | (allowed > 1)
            ngram, item, uses, allowed = ngram[left], item[left], uses[left] - 1, allowed[left] - 1
    length = table.length[table.prediction]
    lengths, which = np.unique(length, return_inverse=True)
    closest = np.array([_closest_lengths(table, each).sum() for each in lengths])[which]
    return np.column_stack([*matches, *_ngram_counts(length) * table.size, closest])


def bleu_scores(totals: Floats) -> Floats:
    """Turn sums of statistics [..., 9] into BLEU-1 to BLEU-4 [..., 4], from 0 to 1."""
    matches, ngrams = totals[..., :MAX_ORDER], totals[..., MAX_ORDER:-1]
    precisions = (matches + _ABOVE) / (ngrams + _BELOW)
    means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    ratio = (ngrams[..., :1] + _ABOVE) / (totals[..., -1:] + _BELOW)
    return means * np.exp(np.minimum(0, 1 - 1 / ratio))


def _allowed(table: NgramTable, entries: Entries) -> Integers:
    """For each cell, the n-gram's largest count in one of the item's references."""
    return np.maximum.reduceat(entries.count * table.is_reference[entries.text], entries.cells)


def _ngram_counts(length: Integers) -> Integers:
    return np.maximum(length - np.arange(MAX_ORDER)[:, None], 0)


def _closest_lengths(table: NgramTable, predicted: Integers) -> Integers:
    gap = np.abs(table.length - predicted)
    # One number orders references by their gap and then by their length: the shorter wins a tie.
    base = int(table.length.max()) + 1
    ranked = np.where(table.is_reference, gap * base + table.length, base * base)
    return np.minimum.reduceat(ranked, table.prediction) % base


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
