"""The distance from human stories, after d_HM (Surikuchi et al. 2024), on other weights."""

import numpy as np
from pydantic import Field

from storyctl.api import Corpus, Floats, Metric, Options
from storyctl_plugins.metrics.order import SentenceOrder, SentenceOrderOptions
from storyctl_plugins.metrics.phrases import PhraseGrounding, PhraseGroundingOptions
from storyctl_plugins.metrics.redundancy import NonRedundancy
from storyctl_plugins.metrics.story_measure import StoryMeasure, references_alike


class HumanDistanceOptions(Options):
    """The options of the sentence-order and grounding measures that the distance uses."""

    order_model: str | None = None
    """The model that judges the order of sentences, as in `sentence-order`."""
    grounding: PhraseGroundingOptions = Field(default_factory=PhraseGroundingOptions)
    """The options of `phrase-grounding`, as a table."""


class HumanDistance(Metric):
    """A metric of how far a story is from human ones in grounding, order and redundancy.

    It is the mean absolute gap to each human story about the same photos. Lower is better.
    """

    Options = HumanDistanceOptions
    higher_is_better = False
    whole_stories = True
    reads = ("references", "photos")

    def __init__(self, options: HumanDistanceOptions | None = None) -> None:
        super().__init__(options)
        order = SentenceOrderOptions(model=self.options.order_model, context="all")
        self._parts: dict[str, StoryMeasure] = {
            "grounding": PhraseGrounding(self.options.grounding),
            "order": SentenceOrder(order),
            "redundancy": NonRedundancy(),
        }

    def check(self) -> None:
        for part in self._parts.values():
            part.check()

    def statistics(self, corpus: Corpus) -> Floats:
        groups = [[item.prediction, *references_alike(item)] for item in corpus.items]
        every = [passage for group in groups for passage in group]
        values = np.column_stack([part.measure(every, corpus) for part in self._parts.values()])
        by_item = np.split(values, np.cumsum([len(group) for group in groups])[:-1])
        return np.array([np.abs(rows[1:] - rows[0]).mean(axis=0) for rows in by_item])

    def aggregate(self, totals: Floats, count: Floats) -> dict[str, Floats]:
        parts = {
            f"human-distance-{name}": totals[..., n] / count for n, name in enumerate(self._parts)
        }
        return {"human-distance": totals.mean(axis=-1) / count} | parts

    def signature(self, corpus: Corpus) -> dict[str, object]:
        choices = {name: part.signature(corpus) for name, part in self._parts.items()}
        return {
            f"{name}.{key}": value for name, own in choices.items() for key, value in own.items()
        }
