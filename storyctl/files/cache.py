"""The cache, which holds derived data that is safe to delete."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from storyctl.errors import BadPhotoError, StoryctlError
from storyctl.files.atomic import atomic_path, json_text
from storyctl.files.journal import Journal, digest_of
from storyctl.files.manifest import Manifest
from storyctl.files.photos import is_recoloured
from storyctl.records import Photo
from storyctl.reporting import warn
from storyctl.workspace import resolve

Document = TypeVar("Document", bound=Manifest)


def cache_folder() -> Path:
    """The cache's path: `STORYCTL_CACHE`, or else `storyctl` in the user's cache folder."""
    if chosen := os.environ.get("STORYCTL_CACHE"):
        return resolve(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "storyctl"


class Cache:
    """Files of one kind in the cache, by name. An entry that cannot be read counts as absent.

    `recipe` is all that decides their contents, apart from what their names say.
    """

    def __init__(self, kind: str, recipe: Mapping[str, Any] | None = None) -> None:
        self._kind, self._folder, self._is_writable = kind, cache_folder() / kind, True
        if recipe is not None:
            text = json.dumps(recipe, sort_keys=True)
            self._folder /= hashlib.sha256(text.encode()).hexdigest()[:16]

    def get(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return None

    def put(self, name: str, content: bytes) -> None:
        """A cache that cannot be written costs only time, so it gets one warning."""
        if not self._is_writable:
            return
        try:
            with atomic_path(self._folder / name) as temporary:
                temporary.write_bytes(content)
        except StoryctlError as error:
            self._is_writable = False
            warn(
                f"{error.message} The {self._kind} are not cached; STORYCTL_CACHE moves the cache."
            )

    def get_document(self, name: str, kind: type[Document]) -> Document | None:
        try:
            return kind.parse(json.loads(self.get(name) or b"null"), self._folder / name)
        except (StoryctlError, ValueError):
            return None

    def put_document(self, name: str, document: Manifest) -> None:
        self.put(name, json_text(document.document(), indent=None).encode(errors="replace"))


def cached_journal(record: Mapping[str, Any]) -> Journal:
    """The journal in the cache that outlasts a command, for the generator that has this record."""
    return Journal(cache_folder() / "answers" / f"{digest_of(record)}.jsonl")


def photo_entry(photo: Photo, suffix: str) -> str:
    """The name of a photo's entry in a `Cache`, which depends on the photo's content alone."""
    if photo.path is None or not photo.path.is_file():
        raise BadPhotoError("there is no such file")
    with photo.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    # The first releases cached what models made of such photos in the wrong colours.
    return f"{digest[:2]}/{digest}{'-srgb' if is_recoloured(photo.path) else ''}{suffix}"
