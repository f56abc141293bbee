"""Gathering what people wrote about a story's photos, for the rewards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from storyctl.records import Photo, Story, album_of
from storyctl.rewards.reward import Example


class Examples:
    """The human stories of one split, indexed by photo and by album."""

    def __init__(self, stories: Iterable[Story]) -> None:
        self._by_photo: dict[str, list[str]] = defaultdict(list)
        self._by_album: dict[object, list[Story]] = defaultdict(list)
        for story in stories:
            self._by_album[album_of(story)].append(story)
            photos = photos_by_sentence(story.photos, len(story.sentences))
            for photo, sentence in zip(photos, story.sentences, strict=True):
                if photo:
                    self._by_photo[photo.id].append(sentence)

    def of(self, story: Story) -> Example:
        """For a story written in place of this human one."""
        album = self._by_album[album_of(story)]
        return example_for(story, own=[story], album=album, written_for=self._written_for)

    def for_photos(self, story: Story) -> Example:
        """For a model's story, which answers for every human story about the same photos."""
        album = self._by_album[album_of(story)]
        own = [other for other in album if other.photo_ids == story.photo_ids]
        return example_for(story, own=own, album=album, written_for=self._written_for)

    @property
    def by_photo(self) -> Mapping[str, Sequence[str]]:
        """Every sentence written about each photo, by the photo's id. Scoring reads this too."""
        return dict(self._by_photo)

    def _written_for(self, photo_id: str) -> Sequence[str]:
        return self._by_photo.get(photo_id, ())


def photos_by_sentence(photos: Sequence[Photo], count: int) -> tuple[Photo | None, ...]:
    """The photo that each of `count` sentences is about.

    A paragraph's sentences share its photo. If the counts differ otherwise, each gets None.
    """
    if len(photos) == count:
        return tuple(photos)
    return (photos[0] if len(photos) == 1 else None,) * count


def example_for(
    story: Story,
    *,
    own: Sequence[Story],
    album: Sequence[Story],
    written_for: Callable[[str], Sequence[str]],
) -> Example:
    """Gather the human texts that a story is judged against.

    Only the photos and the sentence count of `story` matter.
    """
    everything = tuple(sentence for other in album for sentence in other.sentences)
    known = [
        photo if photo and written_for(photo.id) else None
        for photo in photos_by_sentence(story.photos, len(story.sentences))
    ]
    in_place = (
        tuple(other.sentences[place] for other in own if place < len(other.sentences))
        for place in range(len(known))
    )
    return Example(
        photos=tuple(known),
        own=tuple(sentences or everything for sentences in in_place),
        written_for=tuple(tuple(written_for(p.id)) if p else everything for p in known),
        album=tuple(album),
        shown=story.photos,
    )


def shortened(example: Example, count: int) -> Example:
    """The example cut down to a story's first `count` sentences."""
    fields = ("photos", "own", "written_for", "shown")
    return replace(example, **{name: getattr(example, name)[:count] for name in fields})
