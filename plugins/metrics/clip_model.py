"""A CLIP-like model that prepares photos with its own processor, as CLIPScore asks."""

from math import ceil, sqrt

import torch

from storyctl.api import BadPhotoError, Photo, PhotoCache, best_device, load_frozen, open_photo
from storyctl_plugins.metrics.model_identity import identity_of
from storyctl_plugins.rewards.dual_encoder import Towers, Vectors, pooled

# A processor copies its photo several times, so a larger one is first shrunk by a whole factor.
_MOST_PIXELS = 25_000_000
# It then scales the shorter side to the model's, which would blow a thin strip up.
_MOST_ASPECT = 100


class ClipModel(Towers):
    """A CLIP-like model whose vectors are those that transformers gives for the same photo.

    `DualEncoder` resizes photos its own way and rounds them as stores do, which moves a cosine.
    """

    def __init__(self, name: str) -> None:
        from transformers import AutoModel

        super().__init__(name)
        with self._loading():
            self._use(load_frozen(AutoModel, self._source).to(best_device()))
        self.identity = identity_of(self._source)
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
