"""A metric: the share of a system's words that the references of their story also use."""

import numpy as np

from storyctl.api import STOP_WORDS, Corpus, Floats, Metric, Options


class WordPrecisionOptions(Options):
    """With `content_only`, words such as `the` do not count."""

    content_only: bool = False


class WordPrecision(Metric):
    """Matched words over written words, each summed over all stories first, as in BLEU."""

    Options = WordPrecisionOptions
    higher_is_better = True

    def statistics(self, corpus: Corpus) -> list[tuple[int, int]]:
        skipped = STOP_WORDS if self.options.content_only else ()
        rows = []
        for item in corpus.items:
            written = [word for word in item.prediction.tokens if word not in skipped]
            known = {word for reference in item.references for word in reference.tokens}
            rows.append((sum(word in known for word in written), len(written)))
        return rows

    def aggregate(self, totals: Floats, count: Floats) -> Floats:
        return totals[..., 0] / np.maximum(totals[..., 1], 1)
