"""VIST's human stories as they were typed, which its annotations keep as `original_text`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from storyctl.data.detect import read_document
from storyctl.data.fields import as_id
from storyctl.records import Story


class Originals:
    """The typed form of each tokenised sentence in those of `files` that are VIST's annotations."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._typed = {
            (as_id(record.get("story_id")), str(record.get("text"))): record["original_text"]
            for path in dict.fromkeys(files)
            if path.suffix.lower() == ".json"
            for record in _annotations(read_document(path))
            if isinstance(record, dict) and isinstance(record.get("original_text"), str)
        }

    def sentences(self, story: Story) -> list[str]:
        """The story's sentences, as typed where that is known."""
        return [self._typed.get((story.id, text)) or text for text in story.sentences]


def _annotations(document: Any) -> Iterator[Any]:
    entries = document.get("annotations") if isinstance(document, dict) else None
    for entry in entries if isinstance(entries, list) else ():
        yield from entry if isinstance(entry, list) else [entry]
