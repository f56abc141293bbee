"""BLEU, METEOR, ROUGE-L and CIDEr from pycocoevalcap itself, on the items that ours would get."""

from functools import cached_property
from itertools import islice

import numpy as np

from storyctl.errors import StoryctlError
from storyctl.scoring.cider import require_documents
from storyctl.scoring.corpus import Corpus
from storyctl.scoring.measurement import ChosenMetric, Measurement
from storyctl.scoring.protocols import PROTOCOLS, STANDARD_METRICS
from storyctl.text.preparation import tidy

REFERENCE_METRICS = STANDARD_METRICS


class ReferenceEngine:
    """An engine that computes the standard metrics with pycocoevalcap's own code.

    pycocoevalcap gives scores but no statistics, so its results cannot be resampled.
    """

    def __init__(self, corpus: Corpus, albums: list[str], timeout: float) -> None:
        self._corpus, self._albums, self._timeout = corpus, albums, timeout
        self._protocol = PROTOCOLS[corpus.protocol]

    def measure(self, chosen: ChosenMetric) -> Measurement:
        from storyctl.scoring import reference

        if chosen.metric.options.model_dump(exclude_defaults=True):
            raise StoryctlError(
                f"The reference engine cannot apply the metric.{chosen.name} settings.",
                hint="Leave out either them or --engine reference.",
            )
        if isinstance(texts := self._texts, StoryctlError):
            raise texts
        if chosen.name == "bleu":
            results = {f"bleu-{n}": r for n, r in enumerate(reference.bleu(*texts), start=1)}
        elif chosen.name == "meteor":
            hter = self._protocol.hter
            results = {"meteor": reference.meteor(*texts, hter=hter, timeout=self._timeout)}
        elif chosen.name == "cider":
            require_documents(texts[1])
            results = {"cider": reference.cider(*texts)}
        else:
            results = {"rouge-l": reference.rouge_l(*texts)}
        per_item = {name: np.array(result.per_item) for name, result in results.items()}
        scores = {name: np.array(result.corpus) for name, result in results.items()}
        if chosen.name == "meteor" and self._protocol.meteor_is_mean:
            scores["meteor"] = per_item["meteor"].mean()
        return Measurement(
            chosen=chosen,
            ids=[item.id for item in self._corpus.items],
            albums=self._albums,
            scores=chosen.keep(scores),
            per_item=chosen.keep(per_item),
            rows=None,
        )

    @cached_property
    def _texts(self) -> tuple[list[str], list[list[str]]] | StoryctlError:
        """Predictions and references, or Java's failure, kept so that it is waited for once."""
        from storyctl.scoring.reference import java_ptb

        corpus = self._corpus
        if corpus.verbatim or self._protocol.tokenisation != "ptb":
            return corpus.predictions, corpus.references
        passages = [p for item in corpus.items for p in (item.prediction, *item.references)]
        try:
            prepared = iter(java_ptb([tidy(p.story.text) for p in passages], timeout=self._timeout))
        except StoryctlError as error:
            return error
        groups = [list(islice(prepared, 1 + len(item.references))) for item in corpus.items]
        return [group[0] for group in groups], [group[1:] for group in groups]
