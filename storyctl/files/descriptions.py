"""The cache of the descriptions that a describer wrote."""

from collections.abc import Mapping
from typing import Any, ClassVar

from storyctl.errors import StoryctlError
from storyctl.files.atomic import json_text
from storyctl.files.manifest import Manifest
from storyctl.files.photo_entries import PhotoEntries
from storyctl.records import Photo


class _Entry(Manifest):
    FORMAT: ClassVar[str] = "storyctl-description"
    VERSION: ClassVar[int] = 1

    text: str


class DescriptionCache:
    """One describer's descriptions. An entry that cannot be read is made again."""

    def __init__(self, describer: Mapping[str, Any]) -> None:
        self._entries = PhotoEntries("descriptions", describer, ".json")

    def get(self, photo: Photo) -> str | None:
        try:
            return _Entry.read(self._entries.path(photo)).text
        except StoryctlError:
            return None

    def put(self, photo: Photo, text: str) -> None:
        self._entries.write(photo, json_text(_Entry(text=text).document()).encode(errors="replace"))
