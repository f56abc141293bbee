"""ROUGE-L (Lin 2004), with pycocoevalcap's arithmetic."""

from collections.abc import Sequence

_BETA_SQUARED = 1.2**2


def rouge_l(prediction: str, references: Sequence[str]) -> float:
    """The F-score of the best precision and, separately, the best recall over the references.

    Texts are cut at single spaces, as in the original, so a stray space is a token.
    """
    if not prediction.strip():
        return 0.0
    words = prediction.split(" ")
    positions: dict[str, int] = {}
    for index, word in enumerate(words):
        positions[word] = positions.get(word, 0) | 1 << index
    everywhere = (1 << len(words)) - 1
    precision = recall = 0.0
    for reference in references:
        reference_words = reference.split(" ")
        # A row of the longest-common-subsequence table, as bits (Hyyrö 2004): zeros are its steps.
        row = everywhere
        for places in filter(None, map(positions.get, reference_words)):
            matched = row & places
            row = (row + matched) | (row - matched)
        common = len(words) - (row & everywhere).bit_count()
        precision = max(precision, common / len(words))
        recall = max(recall, common / len(reference_words))
    if not precision:
        return 0.0
    return (1 + _BETA_SQUARED) * precision * recall / (recall + _BETA_SQUARED * precision)
