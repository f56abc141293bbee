"""The stories of one predictions or references file, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from storyctl.errors import StoryctlError
from storyctl.records import Story

MAX_TEXT_CHARACTERS = 20_000
COCO_FORMAT = "COCO captions"
KEYED_FORMAT = "id-to-text JSON"
LINES_FORMAT = "lines of text"


@dataclass(frozen=True, kw_only=True)
class StoryFile:
    """The stories read from one file, and what else the file says about them.

    `protocol` is the one that the file or its format names. `references` are embedded ones.

    `albums_may_repeat` marks files like AREL's, with a line for each sequence under its album's id.
    `id_kind` is what the ids name, where the file says. `source` is what storyctl's own predictions
    record of their making, and `files` are all that were read.
    """

    name: str
    format: str
    stories: list[Story]
    protocol: str | None = None
    references: list[Story] = field(default_factory=list)
    albums_may_repeat: bool = False
    id_kind: Literal["story", "album", "line"] | None = None
    source: dict[str, Any] = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if not self.stories:
            raise StoryctlError(f"{self.name} holds no texts.", hint="Check how it was made.")
        for story in (*self.stories, *self.references):
            if (length := len(story.text)) > MAX_TEXT_CHARACTERS:
                raise StoryctlError(
                    f"{self.name}: the text for {story.id} has {length:,} characters, "
                    f"over the limit of {MAX_TEXT_CHARACTERS:,}.",
                    hint="Shorten it; a generator that never stopped is the usual cause.",
                )


def sequence_id(photo_ids: Sequence[str]) -> str:
    """The name of a story that has no id of its own, as in a challenge submission."""
    return "-".join(photo_ids)
