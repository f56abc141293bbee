"""The contract of a reward, which gives each sentence of a story a value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from storyctl.options import Options, Plugin
from storyctl.records import Photo, Story


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """The human texts about the photos of a story that is to be judged.

    The first three have an entry for each of the judged story's sentences. `own` holds the human
    sentences that it stands in for: one in training, and each story's in scoring. `written_for`
    holds every sentence about its photo. Where its photo is unknown, that is None and both hold
    the whole album's sentences. `shown` is the story's photos, even if no one wrote about them.
    """

    photos: tuple[Photo | None, ...]
    own: tuple[tuple[str, ...], ...]
    written_for: tuple[tuple[str, ...], ...]
    album: tuple[Story, ...]
    shown: tuple[Photo, ...] = ()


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

    needs_references: ClassVar[bool] = True
    """False if it reads no human text, and so can judge stories about anyone's photos."""

    needs_photos: ClassVar[bool] = False
    """True if it opens the files of `Example.shown`."""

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

    def signature(self) -> Mapping[str, object]:
        """The choices that move the values. The default is every option that was changed."""
        return dict(self.options.model_dump(mode="json", exclude_defaults=True, exclude={"weight"}))


class CombinedReward(Plugin):
    """A name for the sum of other rewards, each with its own options and weight."""

    Options: ClassVar[type[Options]] = RewardOptions

    parts: ClassVar[Sequence[str]]
