"""N-gram counts of a whole corpus, found with one sort an order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from storyctl.scoring.corpus import Corpus

MAX_ORDER = 4

Integers = NDArray[np.signedinteger[Any]]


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
