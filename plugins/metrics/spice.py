"""SPICE 1.0 (Anderson et al. 2016), through pycocoevalcap's Java program."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveFloat

from storyctl.api import Corpus, Metric, Options
from storyctl.scoring.reference import spice


class SpiceOptions(Options):
    """SPICE's options: the folder of CoreNLP's jars, and Java's time limit in seconds."""

    corenlp: Path | None = None
    timeout: PositiveFloat = 3600


class Spice(Metric):
    """The SPICE metric, which compares the scene graphs of a prediction and its references."""

    Options = SpiceOptions
    options: SpiceOptions
    higher_is_better = True

    def statistics(self, corpus: Corpus) -> Sequence[float]:
        scores = spice(
            corpus.predictions,
            corpus.references,
            corenlp=self.options.corenlp,
            timeout=self.options.timeout,
        )
        return list(scores.per_item)

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {}
