"""Noun-phrase grounding, after GROOViST (Surikuchi et al. 2023), on other weights than its own."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import tanh
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from storyctl.api import (
    Corpus,
    Options,
    Passage,
    Photo,
    PhotoCache,
    Story,
    StoryctlError,
    find_model,
    open_photo,
    progress,
    words_of,
)
from storyctl.data.cells import cell_number, plain_name
from storyctl.data.tables import read_records
from storyctl.scoring.signature import digest_of
from storyctl_plugins.encoders.regions import Detector, crops_of
from storyctl_plugins.metrics.story_measure import StoryMeasure, in_sentences
from storyctl_plugins.rewards.dual_encoder import CLIP, SIGLIP, DualEncoder, Vectors, unseen
from storyctl_plugins.rewards.taggers import PRONOUNS, PatternTagger, penn_tags

_SCALE = 2.5
# The mean score of VIST's human phrases: see `PhraseGrounding` for where each comes from.
_THRESHOLDS = {CLIP: 0.616, SIGLIP: 0.150}

_KINDS = {"DT": "d", "PRP$": "d", "CD": "a", "JJ": "a", "JJR": "a", "JJS": "a"}
_RATINGS = ("concm", "concreteness", "rating")


class RegionVectors:
    """Embeds the regions of photos with a CLIP-like model."""

    def __init__(self, model: DualEncoder, detector: str, count: int, size: int | None) -> None:
        self._model, self._count, self.identity = model, count, "whole"
        if count:
            self._detector = Detector(find_model(detector), size)
            at_size = f"/{size}" if size else ""
            self.identity = f"{count}x{detector}@{self._detector.digest[:8]}{at_size}"
            self._cache = PhotoCache({"model": model.identity, "regions": self.identity})

    def of(self, photos: Sequence[Photo]) -> list[Vectors]:
        """The vectors [region, width] of each photo that can be used."""
        if not self._count:
            return [vector[None] for vector in self._model.photos(photos).values()]
        return list(self._model.for_usable(photos, self._regions).values())

    def _regions(self, photo: Photo) -> Vectors:
        if (cached := self._cache.get(photo)) is not None:
            return cached.numpy()
        image = open_photo(photo.path, smallest_side=max(self._detector.size.values()))
        [found] = self._detector([self._detector.pixels(image)], [image.size])
        vectors = self._model.images(crops_of(image, found.boxes[: self._count]))
        self._cache.put(photo, torch.from_numpy(vectors))
        return vectors


class PhraseGroundingOptions(Options):
    """The options of the phrase-grounding metric."""

    model: str = SIGLIP
    """A CLIP-like hub model or folder."""
    detector: str = "facebook/detr-resnet-50"
    """A DETR-like model, which finds the regions."""
    regions: int = Field(10, ge=0, le=100)
    """The most regions of a photo. 0 takes the whole photo, which is much faster."""
    size: int | None = Field(None, ge=64, le=4096)
    """The photo's shorter side in pixels, for the detector. The default is its own."""
    threshold: float | Literal["references"] | None = None
    """The score under which a phrase counts against its story, or the references' mean."""
    concreteness: Path | None = None
    """A table of words' concreteness, such as Brysbaert et al.'s, to weight the phrases by."""


class PhraseGrounding(StoryMeasure):
    """A metric of how well a story's noun phrases match regions of its photos.

    A phrase scores 2.5 times its best cosine with a region. One under the threshold counts against
    its story, by its shortfall. The story's score is the tanh of its phrases' mean.

    The default threshold is the mean score of VIST's human phrases, so use `references` on other
    data. It is the paper's 0.616 for CLIP ViT-B/32. For SigLIP it is 0.150, from 29 stories about
    ten training sequences, with the default regions.
    """

    Options = PhraseGroundingOptions
    options: PhraseGroundingOptions
    higher_is_better = True
    reads = ("references", "photos")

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
        table, limit = self._concreteness, float(self._threshold or 0)
        return {
            "model": self._model.identity,
            "regions": self._regions.identity,
            "threshold": f"{limit:.3f}" if round(limit, 3) == limit else f"{limit:.6f}",
            "concreteness": digest_of(table.items()) if table else "none",
            "tagger": PatternTagger().identity,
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


def noun_phrases(sentences: Iterable[str]) -> list[str]:
    """The distinct runs of a determiner, adjectives and nouns. Pronouns are left out."""
    found = []
    for sentence in sentences:
        # VIST's placeholders, such as [male], stand for nouns.
        tokens = words_of(sentence)
        words = [token.strip("[]") or token for token in tokens]
        tagged = zip(tokens, penn_tags(words), strict=True)
        kinds = "".join(_kind(*pair) if pair[0] == token else "n" for token, pair in tagged)
        found += [" ".join(words[m.start() : m.end()]) for m in re.finditer("d?a*n+", kinds)]
    return list(dict.fromkeys(found))


def _kind(word: str, tag: str) -> str:
    is_noun = tag.startswith("NN") and word[0].isalpha() and word not in PRONOUNS
    return "n" if is_noun else _KINDS.get(tag, "-")


def read_concreteness(path: Path) -> dict[str, float]:
    """A table with the columns `Word` and `Conc.M`, as Brysbaert et al. 2014 published theirs."""
    records = read_records(path, is_header=lambda cells: "word" in map(plain_name, cells))
    word, rating = (records.header or ("id", "text"))[:2]
    if records.has_names and records.rows:
        if not (rated := [name for name in _RATINGS if records.key(name)]):
            raise StoryctlError(f"{path} has no column of ratings.", hint='Name it "concreteness".')
        word, rating = "word", rated[0]
    found = {}
    for row, cells in enumerate(zip(records.column(word), records.column(rating), strict=True)):
        if cells[0] is None or (value := cell_number(str(cells[1]))) is None:
            raise StoryctlError(
                f"{records.place(row)}: there is no rating.", hint="Write a number."
            )
        found[str(cells[0]).strip().lower()] = value
    if not any(found):
        raise StoryctlError(f"{path} rates no words.", hint="Give a word and its rating a line.")
    return found
