"""The input of a metric: predictions beside their references, prepared by a protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Photo, Story

HOW_TO_STATE_PHOTOS = (
    'Give each story a "story_id" or "photos", or add --photos-from FILE, '
    "naming a table or JSON file with each album's photos."
)


@dataclass(frozen=True, eq=False)
class Passage:
    """One text. `story` is what the file held; the rest is worked out on first use."""

    story: Story
    _prepare: Callable[[str], str] = field(repr=False)
    _split: Callable[[str], list[str]] = field(repr=False)

    @cached_property
    def text(self) -> str:
        """The protocol's tokens, joined by spaces."""
        return self._prepare(self.story.text)

    @property
    def tokens(self) -> list[str]:
        return self.text.split()

    @cached_property
    def written_sentences(self) -> tuple[str, ...]:
        """The story's own list of sentences, or else its text cut after `.`, `!` and `?`."""
        if len(self.story.sentences) > 1:
            return self.story.sentences
        return tuple(self._split(self.story.text))

    @cached_property
    def sentences(self) -> tuple[str, ...]:
        """`written_sentences`, each in the protocol's tokens."""
        return tuple(map(self._prepare, self.written_sentences))


@dataclass(frozen=True, kw_only=True)
class Item:
    """One prediction and the references that it is scored against.

    `prediction.story.photos` is empty where the files do not say which photos it is about.
    """

    id: str
    prediction: Passage
    references: tuple[Passage, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Corpus:
    """One system's items, in the order of their ids."""

    items: Sequence[Item]
    protocol: str
    verbatim: bool
    _by_photo: Callable[[], Mapping[str, tuple[Passage, ...]]] = field(repr=False)
    _texts_by_photo: Callable[[], Mapping[str, Sequence[str]]] = field(repr=False)
    _locate: Callable[[Photo], Photo] = field(default=lambda photo: photo, repr=False)

    def located(self, photo: Photo) -> Photo:
        """The photo with its file, if that can be found."""
        return self._locate(photo)

    def require_photos(self) -> None:
        """Raise `StoryctlError` unless every prediction's photos are known. None is guessed."""
        if unknown := [item.id for item in self.items if not item.prediction.story.photos]:
            raise StoryctlError(
                f"It needs photos, and the files do not say which photos are told by "
                f"{counted(len(unknown), 'story')}: {name_some(unknown, most=3)}.",
                hint=HOW_TO_STATE_PHOTOS,
            )

    @cached_property
    def predictions(self) -> list[str]:
        return [item.prediction.text for item in self.items]

    @cached_property
    def references(self) -> list[list[str]]:
        return [[passage.text for passage in item.references] for item in self.items]

    def written_for(self, photo_id: str) -> tuple[Passage, ...]:
        """Every reference sentence about a photo; none where the references name no photos."""
        return self._by_photo().get(photo_id, ())

    def texts_for(self, photo_id: str) -> Sequence[str]:
        """The sentences of `written_for` as they were written, without the protocol's tokens."""
        return self._texts_by_photo().get(photo_id, ())
