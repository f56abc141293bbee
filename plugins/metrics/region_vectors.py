"""A CLIP-like model's vectors for the crops of a photo's surest regions."""

from collections.abc import Sequence

import torch

from storyctl.api import Photo, PhotoCache, find_model, open_photo
from storyctl_plugins.encoders.regions.detector import Detector, crops_of
from storyctl_plugins.rewards.dual_encoder import DualEncoder, Vectors


class RegionVectors:
    """Embeds the regions of photos with a CLIP-like model."""

    def __init__(self, model: DualEncoder, detector: str, count: int, size: int | None) -> None:
        self._model, self._count, self.identity = model, count, "whole"
        if count:
            self._detector = Detector(find_model(detector), size)
            self.identity = f"{count}x{detector}@{self._detector.digest[:8]}" + f"/{size}" * bool(
                size
            )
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
