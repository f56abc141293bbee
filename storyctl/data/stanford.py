"""The split lists that lie beside Stanford's `paragraphs_v1.json`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from storyctl.data.fields import as_id
from storyctl.errors import StoryctlError
from storyctl.files.text import read_json
from storyctl.records import Photo, Story
from storyctl.reporting import note


def with_splits(paragraphs: Sequence[Story], path: Path) -> list[Story]:
    """One paragraph a photo, in the split that the lists beside `path` put it in."""
    splits: dict[str | None, str] = {}
    for split in ("train", "val", "test"):
        if not (listing := path.with_name(f"{split}_split.json")).is_file():
            continue
        if not isinstance(ids := read_json(listing), list) or None in map(as_id, ids):
            raise StoryctlError(f"{listing} is not a list of ids.", hint="Download it again.")
        for name in map(as_id, ids):
            if splits.setdefault(name, split) != split:
                raise StoryctlError(
                    f"{listing}: photo {name} is also in the {splits[name]} split.",
                    hint="Keep each photo in one split only.",
                )
    firsts: dict[str, Story] = {}
    for story in paragraphs:
        firsts.setdefault(story.id, story)
    if later := len(paragraphs) - len(firsts):
        note(f"{path}: kept each photo's first paragraph and passed over {later:,}.")
    return [
        replace(story, photos=(Photo(name),), split=splits.get(name))
        for name, story in firsts.items()
    ]
