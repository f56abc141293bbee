"""Our predictions file: stories, how they were made, and the references to score them against."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from storyctl.records import Photo, Story
from storyctl.storage.manifest import Manifest


class StoredStory(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    album: str | None = None
    photos: list[str] = Field(default_factory=list)
    sentences: list[str]

    @classmethod
    def of(cls, story: Story) -> Self:
        return cls(
            id=story.id,
            album=story.album,
            photos=list(story.photo_ids),
            sentences=list(story.sentences),
        )

    def story(self) -> Story:
        return Story(
            id=self.id,
            album=self.album,
            photos=tuple(map(Photo, self.photos)),
            sentences=tuple(self.sentences),
        )


class Predictions(Manifest):
    """One story for each distinct photo sequence, under the lowest id among its human stories.

    `references` holds every human story of the split. `protocol` is the one that the dataset's
    reader names, if any. `source` records the run, the split and the search settings.
    """

    FORMAT: ClassVar[str] = "storyctl-predictions"
    VERSION: ClassVar[int] = 1

    protocol: str | None = None
    source: dict[str, Any] = Field(default_factory=dict)
    stories: list[StoredStory]
    references: list[StoredStory] = Field(default_factory=list)
