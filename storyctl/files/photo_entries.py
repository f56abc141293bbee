"""Cached files that hold what a frozen model made of a photo, found by the photo's content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from storyctl.errors import BadPhotoError, StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.files.cache import cache_folder
from storyctl.records import Photo
from storyctl.reporting import warn


class PhotoEntries:
    """One model's folder of such files. `recipe` is all that decides their contents."""

    def __init__(self, kind: str, recipe: Mapping[str, Any], suffix: str) -> None:
        fingerprint = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]
        self._folder, self._suffix = cache_folder() / kind / fingerprint, suffix
        self._is_writable = True

    def path(self, photo: Photo) -> Path:
        if photo.path is None or not photo.path.is_file():
            raise BadPhotoError("there is no such file")
        with photo.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return self._folder / digest[:2] / f"{digest}{self._suffix}"

    def write(self, photo: Photo, content: bytes) -> None:
        """A cache that cannot be written costs only time, so it gets one warning."""
        if not self._is_writable:
            return
        path = self.path(photo)
        try:
            with atomic_path(path) as temporary:
                temporary.write_bytes(content)
        except StoryctlError as error:
            self._is_writable = False
            warn(f"{error.message} Encoded photos are not kept; STORYCTL_CACHE moves the cache.")
