"""BLEU-1 to BLEU-4 (Papineni et al. 2002), with pycocoevalcap's arithmetic."""

import numpy as np

from storyctl.records import Floats
from storyctl.scoring.ngrams import MAX_ORDER, Entries, Integers, NgramTable

# pycocoevalcap adds these above and below each fraction, in place of smoothing.
_ABOVE, _BELOW = 1e-15, 1e-9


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
