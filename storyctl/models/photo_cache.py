"""A disk cache of a frozen model's output for each photo, keyed by the photo's content."""

from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from storyctl.files.photo_entries import PhotoEntries
from storyctl.records import Photo

_HEADER = {"format": "storyctl-encoded-photo", "version": "1"}


class PhotoCache:
    """A cache on disk of the tensors that one model computes from photos.

    `recipe` is all that decides the tensors. An entry that cannot be read is made again.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self._entries = PhotoEntries("photos", recipe, ".safetensors")

    def get(self, photo: Photo) -> Tensor | None:
        try:
            with safe_open(self._entries.path(photo), "pt") as file:
                return file.get_tensor("values").clone() if file.metadata() == _HEADER else None
        except (OSError, SafetensorError):
            return None

    def put(self, photo: Photo, values: Tensor) -> None:
        self._entries.write(photo, save({"values": values.cpu().contiguous()}, _HEADER))
