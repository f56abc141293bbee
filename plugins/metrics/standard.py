"""BLEU, METEOR, ROUGE-L and SPICE, with pycocoevalcap's arithmetic. CIDEr has its own file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from storyctl.api import Corpus, Floats, Metric, Options, bleu_scores, meteor_scorer, ngrams_of
from storyctl.scoring.ngrams import MAX_ORDER, bleu_statistics
from storyctl.scoring.protocols import PROTOCOLS

_BETA_SQUARED = 1.2**2


class Bleu(Metric):
    """BLEU-1 to BLEU-4, from counts pooled over the corpus and the closest reference length."""

    higher_is_better = True
    reads = ()

    def statistics(self, corpus: Corpus) -> Floats:
        return bleu_statistics(ngrams_of(corpus))

    def aggregate(self, totals: Floats, count: Floats) -> dict[str, Floats]:
        scores = bleu_scores(totals)
        return {f"bleu-{index + 1}": scores[..., index] for index in range(MAX_ORDER)}


class RougeL(Metric):
    """The ROUGE-L metric, from the longest common subsequences with the references.

    It is the F-score (β = 1.2) of the best precision and the best recall over the references.
    """

    higher_is_better = True
    reads = ()

    def statistics(self, corpus: Corpus) -> list[float]:
        return list(map(rouge_l, corpus.predictions, corpus.references))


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


class Meteor(Metric):
    """METEOR 1.5, which matches English words exactly, by stem, by synonym and by paraphrase.

    Each item keeps the match counts of its best reference. The corpus score comes from their sum,
    except that the VIST challenge takes the mean of the items' scores. NLTK's METEOR is a different
    metric.

    The setting `default-norm` is the Java program's `-l en -norm`, which lower-cases text and
    splits off punctuation. Its alpha, beta, gamma and delta are 0.85, 0.2, 0.6 and 0.75, and the
    four kinds of match weigh 1, 0.6, 0.8 and 0.6. The setting `hter` is `-l en -t hter`, which
    splits text at spaces. Its parameters are 0.4, 1.5, 0.35 and 0.55, and its weights 1, 0.2, 0.6
    and 0.8.
    """

    higher_is_better = True
    _scorer: Any = None
    reads = ()

    def statistics(self, corpus: Corpus) -> Floats:
        self._protocol = PROTOCOLS[corpus.protocol]
        # One metric object serves one protocol, so systems share the scorer and its tables.
        self._scorer = self._scorer or meteor_scorer(hter=self._protocol.hter)
        rows = self._scorer.statistics(corpus.predictions, corpus.references)
        return self._scorer.score(rows) if self._protocol.meteor_is_mean else rows

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        if self._scorer is None or self._protocol.meteor_is_mean:
            return totals[..., 0] / count
        return self._scorer.score(totals)


class SpiceOptions(Options):
    """SPICE's options."""

    corenlp: Path | None = None
    """The folder of CoreNLP 3.6.0's jars, unless they are in pycocoevalcap's `spice/lib`."""
    timeout: PositiveFloat = 3600
    """The seconds that SPICE's Java may take, whatever `--timeout` says."""


class Spice(Metric):
    """The SPICE metric, which compares the scene graphs of a prediction and its references.

    It needs Java 8 to 14, or a newer full JDK, and may take 8 GB. It also needs
    `stanford-corenlp-3.6.0.jar` and `stanford-corenlp-3.6.0-models.jar`. Parses are not cached.
    """

    Options = SpiceOptions
    options: SpiceOptions
    higher_is_better = True
    reads = ()

    def statistics(self, corpus: Corpus) -> Sequence[float]:
        from storyctl.scoring.reference import spice

        scores = spice(
            corpus.predictions,
            corpus.references,
            corenlp=self.options.corenlp,
            timeout=self.options.timeout,
        )
        return list(scores.per_item)

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {}
