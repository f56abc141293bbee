"""A CLIP-like model's unit vectors for photos and for texts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from storyctl.api import (
    PROCESSOR_FILES,
    TOKENIZER_FILES,
    BadPhotoError,
    Photo,
    PhotoCache,
    StoredFeatures,
    StoryctlError,
    find_model,
    loading_model,
    progress,
    warn,
)
from storyctl_plugins.encoders.backbone import BackboneEncoder, BackboneOptions

SIGLIP = "google/siglip-base-patch16-224"
_TEXTS_AT_ONCE = 16
_HINT = f"Name a model with a photo tower and a text tower, such as {SIGLIP}."

Vectors = NDArray[np.float32]


class DualEncoder:
    """A CLIP-like model that embeds photos and texts as unit vectors in one space.

    Photos come from the workspace's features of the same model, the cache, or their files.
    """

    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoTokenizer

        source = find_model(name)
        folder = source.fetched(TOKENIZER_FILES, PROCESSOR_FILES)
        with loading_model(name, "a CLIP-like model", hint=_HINT):
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        crops = getattr(processor, "do_center_crop", False)
        self._encoder = BackboneEncoder(
            BackboneOptions(
                backbone=name, revision=source.revision, resize="crop" if crops else "whole"
            )
        )
        self._model: Any = getattr(self._encoder.module, "model", None)
        if not hasattr(self._model, "get_text_features"):
            raise StoryctlError(f"{name} has no text tower.", hint=_HINT)
        recipe = self._encoder.recipe()
        self.identity = f"{name}@{recipe['weights'][:8]}"
        self._cache, self._stored = PhotoCache(recipe), StoredFeatures("backbone", self._encoder)
        self._bad: set[Photo] = set()

    def photos(self, photos: Iterable[Photo]) -> dict[Photo, Vectors]:
        return self.for_usable(photos, lambda photo: _unit(self._photo(photo)))

    def images(self, images: Sequence[Image.Image]) -> Vectors:
        return _unit(
            self._encoder.encode(list(map(self._encoder.square, images)))["visual"].values[:, 0]
        )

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

    @torch.inference_mode()
    def _texts(self, texts: Sequence[str]) -> Vectors:
        config = self._model.config
        # SigLIP reads its last position, and was trained on lower case padded to full length.
        is_siglip = config.model_type.startswith("siglip")
        pieces = self._tokenizer(
            [text.lower() if is_siglip else text for text in texts],
            padding="max_length" if is_siglip else True,
            truncation=True,
            max_length=config.text_config.max_position_embeddings,
            return_attention_mask=not is_siglip,
            return_tensors="pt",
        )
        embedded = self._model.get_text_features(**pieces.to(self._model.device))
        return _unit(getattr(embedded, "pooler_output", embedded).float().cpu().numpy())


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
