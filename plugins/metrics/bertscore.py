"""BERTScore (Zhang et al. 2020), with the arithmetic of the `bert-score` package."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from math import log
from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from storyctl.api import Corpus, Metric, Options, Passage, StoryctlError, tally, tidy, warn
from storyctl_plugins.metrics.token_states import TokenStates


class _Published(NamedTuple):
    """The layer that agreed best with people, and its mean F1 for unrelated English sentences."""

    layer: int
    baseline: float


# From the tables of bert-score 0.3.13.
_PUBLISHED = {
    "FacebookAI/roberta-large": _Published(17, 0.83122575),
    "FacebookAI/roberta-base": _Published(10, 0.814463),
    "FacebookAI/xlm-roberta-base": _Published(9, 0.81639785),
    "distilbert/distilroberta-base": _Published(5, 0.8473319),
    "distilbert/distilbert-base-uncased": _Published(5, 0.66620487),
    "google-bert/bert-base-uncased": _Published(9, 0.35219112),
    "google-bert/bert-base-multilingual-cased": _Published(9, 0.63146895),
    "microsoft/deberta-large-mnli": _Published(18, 0.45173016),
    "microsoft/deberta-xlarge-mnli": _Published(40, 0.5150192),
}
# Papers name them without their owners, as the hub still allows.
_PUBLISHED |= {name.partition("/")[2]: found for name, found in _PUBLISHED.items()}


class BertScoreOptions(Options):
    """BERTScore's options.

    `idf` weighs tokens by their rarity in the references. `rescale` moves the model's published
    baseline to 0. `text` is as it was written, or in the protocol's tokens. `prefix_space` starts
    a text with a space for RoBERTa, as `bert-score` did before transformers 5.
    """

    model: str = "FacebookAI/roberta-large"
    layer: NonNegativeInt | None = None
    idf: bool = False
    rescale: bool = False
    text: Literal["written", "tokens"] = "written"
    prefix_space: bool = False


class BertScore(Metric):
    """The BERTScore metric: the F1 of matching each token with the likest one in the other text.

    An item takes its best reference. References are encoded once for all the systems.
    """

    Options = BertScoreOptions
    options: BertScoreOptions
    higher_is_better = True

    def __init__(self, options: BertScoreOptions | None = None) -> None:
        super().__init__(options)
        self._layer, self._baseline = self.options.layer, 0.0
        published = _PUBLISHED.get(self.options.model)
        if published and self._layer in (None, published.layer):
            self._layer = published.layer
            self._baseline = published.baseline * self.options.rescale
        elif self.options.rescale:
            raise StoryctlError(
                f"BERTScore knows no baseline for this layer of {self.options.model}.",
                hint="Leave out metric.bertscore.rescale, or use the default model and layer.",
            )

    def check(self) -> None:
        self._states.encode([])

    def statistics(self, corpus: Corpus) -> list[float]:
        ours = [self._text(item.prediction, corpus) for item in corpus.items]
        theirs = [[self._text(p, corpus) for p in item.references] for item in corpus.items]
        references = [text for texts in theirs for text in texts]
        if "".join(ours) and _has_capitals(ours) != _has_capitals(references):
            warn(
                "BERTScore reads texts as they are written, and only one side has capitals. To put "
                "both in the protocol's tokens, add --set metric.bertscore.text=tokens."
            )
        states = self._states
        states.encode(filter(None, [*ours, *references]))
        happened = f"ran past the {states.limit} tokens that BERTScore reads, and got cut"
        tally("cut", sum(text in states.cut for text in [*ours, *references]), "text", happened)
        weight = self._weighing(references)
        best = (
            max(self._f1(text, reference, weight) for reference in texts)
            for text, texts in zip(ours, theirs, strict=True)
        )
        return [(f1 - self._baseline) / (1 - self._baseline) for f1 in best]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        options = self.options
        return {
            "model": self._states.identity,
            "layer": self._states.layer,
            "idf": "yes" if options.idf else "no",
            "rescale": "yes" if options.rescale else "no",
            "text": options.text + "+space" * options.prefix_space,
        }

    @cached_property
    def _states(self) -> TokenStates:
        return TokenStates(self.options.model, self._layer, prefix_space=self.options.prefix_space)

    def _text(self, passage: Passage, corpus: Corpus) -> str:
        if corpus.verbatim or self.options.text == "tokens":
            return passage.text.strip()
        return tidy(passage.story.text)

    def _weighing(self, references: Sequence[str]) -> Callable[[int], float]:
        """Each token's weight. The start and end markers can be matched, but weigh nothing."""
        markers, ids = self._states.markers, self._states.ids
        if not self.options.idf:
            return lambda token: token not in markers
        uses = Counter(token for text in references if text for token in set(ids[text]))
        every = len(references) + 1
        return lambda token: 0.0 if token in markers else log(every / (uses[token] + 1))

    def _f1(self, prediction: str, reference: str, weight: Callable[[int], float]) -> float:
        if not (prediction and reference):
            return 0.0
        states = self._states
        ours, theirs = (list(map(weight, states.ids[text])) for text in (prediction, reference))
        if not (any(ours) and any(theirs)):
            return 0.0
        cosines = states[prediction] @ states[reference].T
        precision = np.average(cosines.max(axis=1), weights=ours)
        recall = np.average(cosines.max(axis=0), weights=theirs)
        return float(2 * precision * recall / (precision + recall))


def _has_capitals(texts: Sequence[str]) -> bool:
    return 2 * sum(text != text.lower() for text in texts) > len(texts)
