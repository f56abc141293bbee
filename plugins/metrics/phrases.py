"""Noun-phrase grounding, after GROOViST (Surikuchi et al. 2023), on other weights than its own."""

from collections.abc import Sequence
from functools import cached_property
from math import tanh
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import Field

from storyctl.api import Corpus, Options, Passage, Photo, Story, StoryctlError, progress
from storyctl.files.stamps import stamp_of
from storyctl_plugins.metrics.noun_phrases import noun_phrases, read_concreteness
from storyctl_plugins.metrics.region_vectors import RegionVectors
from storyctl_plugins.metrics.story_measure import StoryMeasure, in_sentences
from storyctl_plugins.rewards.dual_encoder import CLIP, SIGLIP, DualEncoder, Vectors, unseen

_SCALE = 2.5
# The mean score of VIST's human phrases: the paper's figure, and the one in docs/metrics.md.
_THRESHOLDS = {CLIP: 0.616, SIGLIP: 0.150}


class PhraseGroundingOptions(Options):
    """The options of the phrase-grounding metric.

    With 0 `regions`, each photo is its own one region. `size` is the detector's.

    A phrase that scores under `threshold` counts against its story.
    """

    model: str = SIGLIP
    detector: str = "facebook/detr-resnet-50"
    regions: int = Field(10, ge=0, le=100)
    size: int | None = Field(None, ge=64, le=4096)
    threshold: float | Literal["references"] | None = None
    concreteness: Path | None = None


class PhraseGrounding(StoryMeasure):
    """A metric of how well a story's noun phrases match regions of its photos."""

    Options = PhraseGroundingOptions
    options: PhraseGroundingOptions
    higher_is_better = True

    def __init__(self, options: PhraseGroundingOptions | None = None) -> None:
        super().__init__(options)
        given, file = self.options.threshold, self.options.concreteness
        self.needs_references = given == "references"
        self._threshold = _THRESHOLDS.get(self.options.model) if given is None else given
        if self._threshold is None:
            raise StoryctlError(
                f"Phrase grounding knows no threshold for {self.options.model}.",
                hint="Set its threshold to a number, or to `references` for their phrases' mean.",
            )
        self._concreteness = read_concreteness(file) if file else {}
        self._phrases: dict[str, Vectors] = {}

    def check(self) -> None:
        self._regions.of([])

    def measure(self, passages: Sequence[Passage], corpus: Corpus) -> list[float]:
        corpus.require_photos()
        if not isinstance(self._threshold, float):
            humans = [in_sentences(passage) for item in corpus.items for passage in item.references]
            every = [score for found in self._scores(humans, corpus) for score in found.values()]
            self._threshold = fmean(every) if every else 0.0
        limit = self._threshold
        weighted = (
            [self._weight(phrase) * (s if s >= limit else s - limit) for phrase, s in found.items()]
            for found in self._scores(list(map(in_sentences, passages)), corpus)
        )
        return [tanh(fmean(scores)) if scores else 0.0 for scores in weighted]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        stamp = stamp_of(self.options.concreteness)
        return {
            "model": self._model.identity,
            "regions": self._regions.identity,
            "threshold": f"{self._threshold:.3f}",
            "concreteness": stamp.digest[:8] if stamp else "none",
        }

    @cached_property
    def _model(self) -> DualEncoder:
        return DualEncoder(self.options.model)

    @cached_property
    def _regions(self) -> RegionVectors:
        options = self.options
        return RegionVectors(self._model, options.detector, options.regions, options.size)

    def _weight(self, phrase: str) -> float:
        return fmean(self._concreteness.get(word, 1.0) for word in phrase.split())

    def _scores(self, stories: Sequence[Story], corpus: Corpus) -> list[dict[str, float]]:
        """Each story's phrases, with their best cosine over all its photos' regions, scaled."""
        found = []
        with progress("Grounding phrases", len(stories)) as task:
            for story in stories:
                regions = self._regions_of(list(map(corpus.located, story.photos)))
                phrases = noun_phrases(story.sentences)
                self._model.tally_cut(phrases, "phrase grounding")
                if new := [phrase for phrase in phrases if phrase not in self._phrases]:
                    self._phrases.update(zip(new, self._model.texts(new), strict=True))
                found.append(
                    {p: _SCALE * float((regions @ self._phrases[p]).max()) for p in phrases}
                )
                task.advance()
        return found

    def _regions_of(self, photos: Sequence[Photo]) -> Vectors:
        if not (usable := self._regions.of(photos)):
            raise unseen(photos)
        return np.concatenate(usable)
