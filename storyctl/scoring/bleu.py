"""BLEU-1 to BLEU-4 (Papineni et al. 2002), with pycocoevalcap's arithmetic."""

import numpy as np

from storyctl.contracts.metric import Floats
from storyctl.scoring.ngrams import MAX_ORDER, Integers, NgramTable

# pycocoevalcap adds these above and below each fraction, in place of smoothing.
_ABOVE, _BELOW = 1e-15, 1e-9


def bleu_statistics(table: NgramTable) -> Floats:
    """[N, 9]: clipped matches of each order, n-grams of each order, closest reference length."""
    matches = []
    for entries in table.orders:
        in_references = entries.count * table.is_reference[entries.text]
        allowed = np.maximum.reduceat(in_references, entries.cells)
        clipped = np.minimum(table.predicted_counts(entries), allowed)
        matches.append(np.bincount(table.item[entries.text[entries.cells]], clipped, table.size))
    length = table.length[table.prediction]
    ngrams = [np.maximum(length - offset, 0) for offset in range(MAX_ORDER)]
    return np.column_stack([*matches, *ngrams, _closest_lengths(table)]).astype(np.float64)


def bleu_scores(totals: Floats) -> Floats:
    """Sums of statistics [..., 9] to BLEU-1 to BLEU-4 [..., 4], from 0 to 1."""
    matches, ngrams = totals[..., :MAX_ORDER], totals[..., MAX_ORDER:-1]
    precisions = (matches + _ABOVE) / (ngrams + _BELOW)
    means = np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))
    ratio = (ngrams[..., :1] + _ABOVE) / (totals[..., -1:] + _BELOW)
    return means * np.exp(np.minimum(0, 1 - 1 / ratio))


def _closest_lengths(table: NgramTable) -> Integers:
    gap = np.abs(table.length - table.length[table.prediction][table.item])
    # One number orders references by their gap and then by their length: the shorter wins a tie.
    base = int(table.length.max()) + 1
    ranked = np.where(table.is_reference, gap * base + table.length, base * base)
    return np.minimum.reduceat(ranked, table.prediction) % base
