"""The contract of an encoder, which turns photos into named streams of features."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from storyctl.options import Options, Plugin
from storyctl.records import Photo

BOXES = "boxes"
"""The stream of regions' corners: left, top, right, bottom, as shares of the longer side."""

DESCRIPTIONS = "descriptions"
"""The stream of a decoder that reads text. It is no tensor: see each photo's `description`."""


@dataclass(frozen=True)
class StreamShape:
    """The shape of one stream of features.

    Each photo has up to `regions` vectors of `width` numbers. A pooled photo has one.
    """

    regions: int
    width: int


@dataclass(frozen=True)
class Features:
    """One stream for P photos: `values` [P, R, D], and `mask` [P, R], true for real regions.

    Without a mask, every region is real.
    """

    values: NDArray[Any]
    mask: NDArray[Any] | None = None


class Encoder(Plugin, ABC):
    """The base class of plugins that turn photos into features.

    Load any weights in `__init__`, so that a missing model fails before long work.
    """

    imported: ClassVar[bool] = False
    """True for features that another tool made: their recipe is unknown and no photo is read."""

    reads_descriptions: ClassVar[bool] = False
    """True if `load` reads `Photo.description`, which a describer then writes where it lacks."""

    batch_size: int = 16
    """Photos in one call of `encode`."""

    @property
    @abstractmethod
    def streams(self) -> Mapping[str, StreamShape]:
        """The streams that `encode` returns.

        Appearance goes in `visual`, what is said of a region in `language`, its place in `boxes`.
        """

    @abstractmethod
    def recipe(self) -> Mapping[str, Any]:
        """JSON values for all that decides the features, such as a hash of the weights.

        Its hash is the fingerprint that keeps unlike features apart, so leave out paths.
        """

    @abstractmethod
    def load(self, photo: Photo) -> Any:
        """Read and preprocess one photo, or raise `BadPhotoError`. Runs in several threads."""

    @abstractmethod
    def encode(self, loaded: Sequence[Any]) -> Mapping[str, Features]:
        """Encode a batch of what `load` returned."""

    def pinned_options(self) -> Options:
        """Options that rebuild this very encoder later, with downloads named by revision."""
        return self.options

    def local_files(self) -> Mapping[str, Path]:
        """The options that name local weights, which stores and runs then keep a copy of."""
        return {}


def unknown_recipe(samples: Iterable[NDArray[Any]], **choices: Any) -> dict[str, Any]:
    """A recipe for features that another tool made.

    How it made them is unknown, but a sample of the content still tells two sets apart.
    """
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(np.ascontiguousarray(sample).data)
    return {"recipe": "unknown", "sample": digest.hexdigest()[:16], **choices}
