"""The contract of a reward, and the examples of human text that it judges a story against."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from storyctl.options import Options, Plugin
from storyctl.records import Photo, Story, album_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """The human texts about the photos of a story that is to be judged.

    The first three have an entry for each of the judged story's sentences. `own` holds the human
    sentences that it stands in for: one in training, and each story's in scoring. `written_for`
    holds every sentence about its photo. Where its photo is unknown, that is None and both hold
    the whole album's sentences. `shown` is the story's photos, even if no one wrote about them.
    `descriptions` and the owner's note, `about`, are those of the whole story, even while only its
    first sentences are judged.
    """

    photos: tuple[Photo | None, ...]
    own: tuple[tuple[str, ...], ...]
    written_for: tuple[tuple[str, ...], ...]
    album: tuple[Story, ...]
    shown: tuple[Photo, ...] = ()
    descriptions: tuple[str, ...] = ()
    about: str | None = None


@dataclass(frozen=True, kw_only=True)
class RewardContext:
    """The data that a reward is given to prepare itself with.

    `stories` are the training split's, or the references when the reward serves as a metric.

    Examples will come from them and from `validation`. `folder` is given only in training: the
    reward may then fit a model, in at most `steps` updates, and keep it there.
    """

    stories: Sequence[Story]
    validation: Sequence[Story] = ()
    folder: Path | None = None
    steps: int | None = None
    is_fit_command: bool = False
    """True under `storyctl fit`, where the user wants a model fitted however few the stories."""


class RewardOptions(Options):
    """The options that every reward has. `weight` multiplies the reward in a mix."""

    weight: float = 1.0


class Reward(Plugin, ABC):
    """The base class of plugins that give each sentence of a story a value to train on.

    Options come from `--set reward.NAME.KEY=VALUE`. Every reward is also a metric.

    Building one must be quick. `storyctl.testing.check_reward` tests the contract.
    """

    Options: ClassVar[type[Options]] = RewardOptions

    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Its method's settings in the section `rl`. Users' beat them."""

    needs_references: bool = True
    """False if it reads no human text, and so can judge stories about anyone's photos."""

    needs_photos: ClassVar[bool] = False
    """True if it opens the files of `Example.shown`."""

    reads: ClassVar[Collection[str]] = ("references", "photos", "descriptions")
    """What it may read besides the story, which scoring looks up and signs: see `Metric.reads`."""

    reads_prose: ClassVar[bool] = False
    """True if it wants all texts as they were written, and not in VIST's tokens."""

    def check(self, context: RewardContext) -> None:
        """Fetch what `prepare` will need, or raise `StoryctlError`. It runs before any training."""

    @classmethod
    def optional_needs(cls) -> Mapping[str, Callable[[], str]]:
        """Named checks for `doctor`, of things that it can do without.

        Each says what it found, or raises `StoryctlError`. None may download anything.
        """
        return {}

    def prepare(self, context: RewardContext) -> None:
        """Load, count or fit whatever `values` needs."""

    @abstractmethod
    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> ArrayLike:
        """One finite value a sentence, flat and in order. A sentence may be empty."""

    def unsupported_words(
        self, examples: Sequence[Example], stories: Sequence[Sequence[str]]
    ) -> Sequence[Collection[str]]:
        """For each sentence, the words in lower case that a page should mark as unsupported."""
        return [() for story in stories for _ in story]

    def signature(self) -> Mapping[str, object]:
        """The choices that move the values. The default is every option that was changed."""
        return dict(self.options.model_dump(mode="json", exclude_defaults=True, exclude={"weight"}))


class CombinedReward(Plugin):
    """A name for the sum of other rewards, each with its own options and weight."""

    Options: ClassVar[type[Options]] = RewardOptions

    parts: ClassVar[Sequence[str]]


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

    Only the photos, the note and the sentence count of `story` matter.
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
        descriptions=tuple(photo.description for photo in story.photos if photo.description),
        about=story.about,
    )


def shortened(example: Example, count: int) -> Example:
    """The example cut down to a story's first `count` sentences."""
    fields = ("photos", "own", "written_for", "shown")
    return replace(example, **{name: getattr(example, name)[:count] for name in fields})
