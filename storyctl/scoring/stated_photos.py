"""The user's word on which photos each story tells, for files that name only albums."""

from collections.abc import Sequence
from dataclasses import replace

from storyctl.data.story_file import StoryFile
from storyctl.errors import StoryctlError
from storyctl.records import Story


class StatedPhotos:
    """The photo sequences in the files of `--photos-from`, by story id and by album.

    A record that has a text speaks only for the story with that text.
    """

    def __init__(self, files: Sequence[StoryFile]) -> None:
        self._records: dict[str, list[Story]] = {}
        for file in files:
            if not (stories := [story for story in file.stories if story.photos]):
                raise StoryctlError(
                    f"{file.name} names no photos.",
                    hint='--photos-from needs an "album_id" or "id", and "photos", in each record.',
                )
            for story in stories:
                for name in {story.id, story.album or story.id}:
                    self._records.setdefault(name, []).append(story)

    def __call__(self, story: Story) -> Story:
        """The story with its photos, if it had none and exactly one sequence is stated for it."""
        if story.photos or not self._records:
            return story
        records = self._records.get(story.id) or self._records.get(story.album or "", [])
        found = {record.photos for record in records if _words(record) == _words(story)}
        found = found or {record.photos for record in records if not _words(record)}
        return replace(story, photos=found.pop()) if len(found) == 1 else story


def _words(story: Story) -> str:
    return "".join(filter(str.isalnum, story.text.casefold()))
