"""A CLIP-like model's unit vectors for photos and for texts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from storyctl.api import (
    BadPhotoError,
    Photo,
    PhotoCache,
    StoryctlError,
    find_model,
    loading_model,
    progress,
    tally,
    warn,
)
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl.storage.features import StoredFeatures
from storyctl_plugins.encoders.backbone import BackboneEncoder, BackboneOptions

SIGLIP = "google/siglip-base-patch16-224"
CLIP = "openai/clip-vit-base-patch32"
# Its main branch has only pickled weights. This commit is the hub's own conversion to safetensors.
_REVISIONS = {CLIP: "c237dc49a33fc61debc9276459120b7eac67e7ef"}
_TEXTS_AT_ONCE = 16
_HINT = f"Name a model with a photo tower and a text tower, such as {SIGLIP}."

Vectors = NDArray[np.float32]


class Towers(ABC):
    """A CLIP-like model that embeds photos and texts as unit vectors in one space.

    A subclass loads the weights, and says how a photo becomes a vector.
    """

    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoTokenizer

        self._source = find_model(name, _REVISIONS.get(name))
        folder = self._source.fetched(TOKENIZER_FILES, PROCESSOR_FILES)
        with self._loading():
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self._bad: set[Photo] = set()

    def photos(self, photos: Iterable[Photo]) -> dict[Photo, Vectors]:
        return self.for_usable(photos, lambda photo: _unit(self._photo(photo)))

    def for_usable(
        self, photos: Iterable[Photo], encode: Callable[[Photo], Vectors]
    ) -> dict[Photo, Vectors]:
        """Encode each photo that can be used, and warn once of each that cannot."""
        found = {}
        wanted = [photo for photo in dict.fromkeys(photos) if photo not in self._bad]
        with progress("Encoding photos", len(wanted)) as task:
            for photo in wanted:
                try:
                    found[photo] = encode(photo)
                except BadPhotoError as error:
                    self._bad.add(photo)
                    if photo.path:
                        warn(f"Bad photo {photo.path}: {error.message}.")
                task.advance()
        return found

    def texts(self, texts: Sequence[str]) -> Vectors:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([self._texts(texts[at : at + _TEXTS_AT_ONCE]) for at in starts])

    def tally_cut(self, texts: Sequence[str], measure: str) -> None:
        """Report, in the name of `measure`, how many of these texts `texts` cannot read whole."""
        pieces = self._pieces(texts, max_length=self._limit + 1)["input_ids"] if texts else []
        happened = f"ran past the {self._limit} tokens that {measure} reads, and got cut"
        tally("cut", sum(len(ids) > self._limit for ids in pieces), "text", happened)

    @abstractmethod
    def _photo(self, photo: Photo) -> NDArray[Any]:
        """The photo's vector, of any length. It raises `BadPhotoError` for an unusable photo."""

    def _loading(self) -> AbstractContextManager[None]:
        return loading_model(self._source.name, "a CLIP-like model", hint=_HINT)

    def _use(self, model: Any) -> None:
        if not hasattr(model, "get_text_features"):
            raise StoryctlError(f"{self._source.name} has no text tower.", hint=_HINT)
        self._model = model
        self._limit = model.config.text_config.max_position_embeddings
        # SigLIP reads its last position, and was trained on lower case padded to full length.
        self._is_siglip = model.config.model_type.startswith("siglip")

    def _pieces(self, texts: Sequence[str], **settings: Any) -> Any:
        cased = [text.lower() if self._is_siglip else text for text in texts]
        return self._tokenizer(cased, truncation=True, **settings)

    @torch.inference_mode()
    def _texts(self, texts: Sequence[str]) -> Vectors:
        pieces = self._pieces(
            texts,
            padding="max_length" if self._is_siglip else True,
            max_length=self._limit,
            return_attention_mask=not self._is_siglip,
            return_tensors="pt",
        )
        return _unit(pooled(self._model.get_text_features(**pieces.to(self._model.device))))


class DualEncoder(Towers):
    """A CLIP-like model that sees photos as the `backbone` encoder does.

    Photos come from the workspace's features of the same model, the cache, or their files.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        crops = getattr(self._processor, "do_center_crop", False)
        self._encoder = BackboneEncoder(
            BackboneOptions(
                backbone=name, revision=self._source.revision, resize="crop" if crops else "whole"
            )
        )
        self._use(getattr(self._encoder.module, "model", None))
        recipe = self._encoder.recipe()
        self.identity = f"{name}@{recipe['weights'][:8]}"
        self._cache, self._stored = PhotoCache(recipe), StoredFeatures("backbone", self._encoder)

    def images(self, images: Sequence[Image.Image]) -> Vectors:
        return _unit(
            self._encoder.encode(list(map(self._encoder.square, images)))["visual"].values[:, 0]
        )

    def _photo(self, photo: Photo) -> NDArray[np.float16]:
        if stored := self._stored.get(photo, "visual"):
            return stored.values[0, 0]
        if (cached := self._cache.get(photo)) is not None:
            return cached.numpy()
        with torch.autocast(self._model.device.type, enabled=False):
            features = self._encoder.encode([self._encoder.load(photo)])["visual"]
        # As in a store, so that a photo's source changes no score.
        values = features.values[0, 0].astype(np.float16)
        self._cache.put(photo, torch.from_numpy(values))
        return values


def pooled(embedded: Any) -> Vectors:
    """The vectors in what a tower returned."""
    return getattr(embedded, "pooler_output", embedded).float().cpu().numpy()


def _unit(vectors: NDArray[Any]) -> Vectors:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def unseen(photos: Sequence[Photo]) -> StoryctlError:
    if not photos:
        return StoryctlError(
            "Grounding needs each story's photos, and these files do not name them.",
            hint="Add --references with a dataset, or a file that lists the photos.",
        )
    return StoryctlError(
        f"No photo of the story about {photos[0].id} can be found and read.",
        hint="Name their dataset or their folder with --data.",
    )
