"""A disk cache of a frozen model's output for each photo, keyed by the photo's content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from storyctl.errors import BadPhotoError, StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.files.cache import cache_folder
from storyctl.records import Photo
from storyctl.reporting import warn

_HEADER = {"format": "storyctl-encoded-photo", "version": "1"}


class PhotoCache:
    """A cache on disk of the tensors that one model computes from photos.

    `recipe` is all that decides the tensors. An entry that cannot be read is made again.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        fingerprint = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
        self._folder, self._is_writable = cache_folder() / "photos" / fingerprint, True

    def get(self, photo: Photo) -> Tensor | None:
        try:
            with safe_open(self._file(photo), "pt") as file:
                return file.get_tensor("values").clone() if file.metadata() == _HEADER else None
        except (OSError, SafetensorError):
            return None

    def put(self, photo: Photo, values: Tensor) -> None:
        if not self._is_writable:
            return
        try:
            with atomic_path(self._file(photo)) as temporary:
                temporary.write_bytes(save({"values": values.cpu().contiguous()}, _HEADER))
        except BadPhotoError:
            raise
        except StoryctlError as error:
            self._is_writable = False
            warn(f"{error.message} Encoded photos are not kept; STORYCTL_CACHE moves the cache.")

    def _file(self, photo: Photo) -> Path:
        if photo.path is None or not photo.path.is_file():
            raise BadPhotoError("there is no such file")
        with photo.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return self._folder / digest[:2] / f"{digest}.safetensors"
