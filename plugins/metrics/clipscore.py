"""CLIPScore and RefCLIPScore (Hessel et al. 2021), extended to stories a sentence at a time."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import ceil, sqrt
from statistics import fmean, harmonic_mean
from typing import NamedTuple

import torch

from storyctl.api import (
    BadPhotoError,
    Corpus,
    Item,
    Metric,
    Options,
    Photo,
    PhotoCache,
    best_device,
    load_frozen,
    open_photo,
    progress,
    tally,
    tidy,
)
from storyctl.rewards import photos_by_sentence
from storyctl_plugins.rewards.dual_encoder import CLIP, Towers, Vectors, pooled, unseen

# A processor copies its photo several times, so a larger one is first shrunk by a whole factor.
_MOST_PIXELS = 25_000_000
# It then scales the shorter side to the model's, which would blow a thin strip up.
_MOST_ASPECT = 100

_PREFIX = "A photo depicts "
_SCALE = 2.5
_TEXTS_A_STEP = 256


class ClipModel(Towers):
    """A CLIP-like model whose vectors are those that transformers gives for the same photo.

    `DualEncoder` resizes photos its own way and rounds them as stores do, which moves a cosine.
    """

    def __init__(self, name: str) -> None:
        from transformers import AutoModel

        super().__init__(name)
        with self._loading():
            self._use(load_frozen(AutoModel, self._source).to(best_device()))
        self.identity = self._source.signature()
        recipe = {"model": self.identity, "processor": self._processor.to_json_string()}
        self._cache = PhotoCache(recipe)

    @torch.inference_mode()
    def _photo(self, photo: Photo) -> Vectors:
        if (cached := self._cache.get(photo)) is not None:
            return cached.numpy()
        image = open_photo(photo.path)
        if max(image.size) > _MOST_ASPECT * min(image.size):
            raise BadPhotoError(f"one side is over {_MOST_ASPECT} times the other")
        if (excess := image.width * image.height / _MOST_PIXELS) > 1:
            image = image.reduce(ceil(sqrt(excess)))
        pixels = self._processor(images=[image], return_tensors="pt").to(self._model.device)
        [vector] = pooled(self._model.get_image_features(**pixels))
        self._cache.put(photo, torch.from_numpy(vector))
        return vector


class ClipScoreOptions(Options):
    """The options of CLIPScore and RefCLIPScore."""

    model: str = CLIP
    """A CLIP-like hub model or folder. Scores under different models do not compare."""


class _Caption(NamedTuple):
    """A text that is scored by itself, the photos that it may be about, and its references."""

    text: str
    photos: Sequence[Vectors]
    references: Sequence[str]


class ClipScore(Metric):
    """The CLIPScore metric: 2.5 times the cosine of a text and its photo, and at least 0.

    The text follows the words "A photo depicts". A text about one photo is scored whole. The paper
    does not cover stories, so a story's score is the mean over its sentences, each with its own
    photo. A sentence whose photo is unknown or bad takes the best of its story's.
    """

    Options = ClipScoreOptions
    options: ClipScoreOptions
    higher_is_better = True
    needs_references = False
    title = "CLIPScore"
    reads = ("references", "photos")

    def __init__(self, options: ClipScoreOptions | None = None) -> None:
        super().__init__(options)
        self._vectors: dict[str, Vectors] = {}

    def check(self) -> None:
        self._model.photos([])

    def statistics(self, corpus: Corpus) -> list[float]:
        corpus.require_photos()
        shown = [list(map(corpus.located, item.prediction.story.photos)) for item in corpus.items]
        vectors = self._model.photos(photo for photos in shown for photo in photos)
        stories = [
            self._captions(item, photos, vectors, corpus)
            for item, photos in zip(corpus.items, shown, strict=True)
        ]
        captions = [caption for story in stories for caption in story]
        references = dict.fromkeys(text for caption in captions for text in caption.references)
        self._embed([*(caption.text for caption in captions), *references])
        return [fmean(self._score(c) if c.text else 0.0 for c in story) for story in stories]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"model": self._model.identity}

    @cached_property
    def _model(self) -> ClipModel:
        return ClipModel(self.options.model)

    def _captions(
        self, item: Item, shown: Sequence[Photo], vectors: Mapping[Photo, Vectors], corpus: Corpus
    ) -> list[_Caption]:
        if not (every := [vectors[photo] for photo in shown if photo in vectors]):
            raise unseen(shown)
        is_whole = len(shown) == 1 or not item.prediction.story.text.strip()
        texts = [item.prediction.story.text] if is_whole else item.prediction.written_sentences
        own = photos_by_sentence(shown, len(texts))
        captions = [
            _Caption(
                tidy(text),
                [vectors[photo]] if photo and photo in vectors else every,
                self._references(item, photo, corpus),
            )
            for text, photo in zip(texts, own, strict=True)
        ]
        unmatched = sum(bool(c.text) and c.photos is every for c in captions)
        happened = f"had no usable photo of their own, so {self.title} took the story's best"
        tally("unmatched", unmatched, "sentence", happened)
        return captions

    def _references(self, item: Item, photo: Photo | None, corpus: Corpus) -> Sequence[str]:
        return ()

    def _embed(self, texts: Sequence[str]) -> None:
        self._model.tally_cut([_PREFIX + text for text in texts], self.title)
        new = sorted(set(texts) - self._vectors.keys(), key=lambda text: (len(text), text))
        with progress("Encoding texts", len(new)) as task:
            for start in range(0, len(new), _TEXTS_A_STEP):
                some = new[start : start + _TEXTS_A_STEP]
                found = self._model.texts([_PREFIX + text for text in some])
                self._vectors.update(zip(some, found, strict=True))
                task.advance(len(some))

    def _score(self, caption: _Caption) -> float:
        return _SCALE * self._best_cosine(caption.text, caption.photos)

    def _best_cosine(self, text: str, others: Sequence[Vectors]) -> float:
        return max([0.0, *(float(self._vectors[text] @ other) for other in others)])


class RefClipScore(ClipScore):
    """The RefCLIPScore metric: the harmonic mean of CLIPScore and the best cosine to a reference.

    A story's sentence is set beside those written for its photo, or else beside all the item's.
    """

    needs_references = True
    title = "RefCLIPScore"

    def _references(self, item: Item, photo: Photo | None, corpus: Corpus) -> Sequence[str]:
        if len(item.prediction.story.photos) == 1:
            texts: Sequence[str] = [passage.story.text for passage in item.references]
        elif not (photo and (texts := corpus.texts_for(photo.id))):
            texts = [text for passage in item.references for text in passage.written_sentences]
        return [text for text in map(tidy, texts) if text]

    def _score(self, caption: _Caption) -> float:
        references = [self._vectors[text] for text in caption.references]
        return harmonic_mean([super()._score(caption), self._best_cosine(caption.text, references)])
