"""A disk cache of a frozen model's output for each photo, keyed by the photo's content."""

import json
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from storyctl.files.cache import Cache, photo_entry
from storyctl.records import Photo

_HEADER = {"format": "storyctl-encoded-photo", "version": "1"}


class PhotoCache:
    """A cache on disk of the tensors that one model computes from photos.

    `recipe` is all that decides the tensors. An entry that cannot be read is made again.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self._cache = Cache("photos", recipe)

    def get(self, photo: Photo) -> Tensor | None:
        content = self._cache.get(photo_entry(photo, ".safetensors")) or b""
        try:
            # The library gives metadata only for paths. It is JSON, after eight bytes of length.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            return load(content)["values"] if header["__metadata__"] == _HEADER else None
        except (ValueError, KeyError, SafetensorError):
            return None

    def put(self, photo: Photo, values: Tensor) -> None:
        content = save({"values": values.cpu().contiguous()}, _HEADER)
        self._cache.put(photo_entry(photo, ".safetensors"), content)
