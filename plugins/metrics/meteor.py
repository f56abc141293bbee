"""METEOR 1.5, with the settings that the protocol names."""

from typing import Any

from storyctl.api import Corpus, Floats, Metric, meteor_scorer
from storyctl.scoring.protocols import PROTOCOLS


class Meteor(Metric):
    """The METEOR metric.

    Counts are pooled over the corpus, but the VIST challenge takes the mean of item scores.
    """

    higher_is_better = True
    _scorer: Any = None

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
