"""The contract of a metric, and its input: predictions beside their references."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from numpy.typing import ArrayLike

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.options import Plugin
from storyctl.records import Floats, Photo, Story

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
    """One system's items, in the order of their ids. With `clean`, markup was taken out."""

    items: Sequence[Item]
    protocol: str
    verbatim: bool
    clean: bool = False
    _by_photo: Callable[[], Mapping[str, tuple[Passage, ...]]] = field(repr=False)
    _texts_by_photo: Callable[[], Mapping[str, Sequence[str]]] = field(repr=False)
    _locate: Callable[[Photo], Photo] = field(default=lambda photo: photo, repr=False)

    def located(self, photo: Photo) -> Photo:
        """The photo with its file, if that can be found."""
        return replace(photo, path=self._locate(photo).path)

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


class UndefinedScoreError(StoryctlError):
    """The error for a metric that has no value on these items.

    The score is reported as null, with the reason.
    """


class Metric(Plugin, ABC):
    """Scores predictions through statistics that add up, so that resampling needs no rescoring.

    Options come from `--set metric.NAME.KEY=VALUE`. A `StoryctlError` from `statistics` loses
    this metric alone: the others are still reported.
    """

    scale: ClassVar[float] = 100.0
    """Scores are multiplied by this for reporting."""

    higher_is_better: ClassVar[bool | Mapping[str, bool | None] | None] = None
    """Which way is better, for all its scores or for each by name.

    Tables then show an arrow and put the best value in bold. None, as for a length, shows neither.
    """

    whole_stories: ClassVar[bool] = False
    """True to be given whole stories even by `per-photo`, whose items are single sentences."""

    resamplable: ClassVar[bool] = True
    """False where a row depends on the other predictions, which rules out intervals and tests."""

    needs_references: bool = True
    """False if it reads no human text. Items then have one blank reference where there is none."""

    reads: Collection[str] = ("references", "photos", "descriptions")
    """What it may read besides the predictions' text and the references' tokens.

    `references` are the human stories as they were written. The files of `photos` and their
    `descriptions` are looked up for it. The signature holds a digest of each one that is listed.
    """

    def check(self) -> None:
        """Fetch what `statistics` will need, or raise `StoryctlError`. `doctor` calls this."""

    @abstractmethod
    def statistics(self, corpus: Corpus) -> ArrayLike:
        """Return a row of K finite numbers for each item: [N, K], or [N] for one number."""

    def aggregate(self, totals: Floats, count: Floats) -> Floats | Mapping[str, Floats]:
        """Turn sums of rows [..., K] over `count` [...] items into scores [...].

        The leading axes hold items or resamples, so index with `totals[..., k]`. NaN stands for
        no score. A metric with several scores names them `NAME-PART`, as in `bleu-4`. The
        default is the mean of the first column.
        """
        return totals[..., 0] / count

    def signature(self, corpus: Corpus) -> Mapping[str, object]:
        """The choices that move the score. The default is every option that was changed."""
        return dict(self.options.model_dump(mode="json", exclude_defaults=True))
