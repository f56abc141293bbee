"""Stanford's image paragraphs (Krause et al. 2017): `paragraphs_v1.json` and its split lists."""

from dataclasses import replace
from pathlib import Path

from storyctl.api import (
    Fields,
    Reader,
    Story,
    StoryctlError,
    name_some,
    note,
    read_json,
    sentences_of,
)
from storyctl.data.photo_search import photos_by_stem
from storyctl.data.stanford import with_splits
from storyctl.errors import counted

_FILE = "paragraphs_v1.json"


class StanfordReader(Reader):
    """The reader of Stanford's image paragraphs.

    It takes the file or its folder. Photos are found by id at any depth below that folder.
    """

    protocol = "paragraph"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return (path / _FILE).is_file() or _FILE in (path.name, path.resolve().name)

    def read(self, path: Path) -> list[Story]:
        file = path / _FILE if path.is_dir() else path if path.name == _FILE else path.resolve()
        if not isinstance(records := read_json(file), list):
            raise StoryctlError(f"{file} is not a list of paragraphs.", hint="Download it again.")
        paragraphs = []
        for number, record in enumerate(records, start=1):
            fields = Fields(record, f"{file}, record {number:,}")
            # Runs are known by their sentences, so this dataset's must stay as they are.
            sentences = tuple(sentences_of(fields.text("paragraph"), look_ahead=False))
            if not sentences:
                raise fields.fault("paragraph", "at least one sentence")
            paragraphs.append(Story(id=fields.id("image_id"), sentences=sentences))
        stories = with_splits(paragraphs, file)
        # Counting these as training data could put test photos into it.
        if 0 < len(unlisted := [story.id for story in stories if not story.split]) < len(stories):
            listed = f"{counted(len(unlisted), 'photo')} in no split list"
            note(f"{file}: left out {listed} ({name_some(unlisted, most=3)}).")
            stories = [story for story in stories if story.split]
        photo = photos_by_stem(file.parent)
        return [replace(story, photos=(photo(story.id),)) for story in stories]
