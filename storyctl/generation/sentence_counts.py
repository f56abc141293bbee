"""How many sentences to write: one a photo, or for a paragraph whatever was chosen."""

from dataclasses import dataclass

from storyctl.errors import StoryctlError
from storyctl.records import Story
from storyctl.search.settings import SearchOptions


@dataclass(frozen=True)
class SentenceCounts:
    """The rule for how many sentences a text gets.

    `usual` is the count when nothing else decides, such as the training paragraphs' median.
    """

    options: SearchOptions
    has_stop_head: bool
    usual: int

    def __post_init__(self) -> None:
        if self.options.sentences == "stop" and not self.has_stop_head:
            raise StoryctlError(
                "This decoder has no stop head to count a paragraph's sentences.",
                hint="Use --sentences N, or --sentences reference.",
            )

    def source(self, story: Story) -> str:
        """What decides this story's count, as predictions record it."""
        chosen = self.options.sentences
        if len(story.photos) > 1:
            return "photos"
        if isinstance(chosen, int):
            return "user"
        if chosen == "reference":
            return "reference" if story.sentences else "maximum"
        return "stop-head" if self.has_stop_head else "default"

    def most(self, story: Story) -> int:
        """The count itself, unless the stop head ends the paragraph sooner."""
        source, limit = self.source(story), self.options.max_sentences
        counts = {
            "photos": len(story.photos),
            "reference": min(len(story.sentences), limit),
            "default": self.usual,
        }
        return int(self.options.sentences or 0) if source == "user" else counts.get(source, limit)
