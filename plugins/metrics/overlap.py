"""BLEU and ROUGE-L."""

from storyctl.api import Corpus, Floats, Metric, bleu_scores, ngrams_of
from storyctl.scoring.bleu import bleu_statistics
from storyctl.scoring.ngrams import MAX_ORDER
from storyctl_plugins.metrics.rouge import rouge_l


class Bleu(Metric):
    """The BLEU-1 to BLEU-4 metrics, with counts pooled over the corpus."""

    higher_is_better = True

    def statistics(self, corpus: Corpus) -> Floats:
        return bleu_statistics(ngrams_of(corpus))

    def aggregate(self, totals: Floats, count: Floats) -> dict[str, Floats]:
        scores = bleu_scores(totals)
        return {f"bleu-{index + 1}": scores[..., index] for index in range(MAX_ORDER)}


class RougeL(Metric):
    """The ROUGE-L metric, from the longest common subsequences with the references."""

    higher_is_better = True

    def statistics(self, corpus: Corpus) -> list[float]:
        return list(map(rouge_l, corpus.predictions, corpus.references))
