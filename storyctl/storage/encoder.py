"""The contract of an encoder, and the record of one that stores and runs keep.

An encoder turns photos into named streams of features.
"""

import hashlib
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from storyctl import registry
from storyctl.files.atomic import atomic_path
from storyctl.options import Options, Plugin
from storyctl.records import Photo

BOXES = "boxes"
"""The stream of regions' corners: left, top, right, bottom, as shares of the longer side."""

DESCRIPTIONS = "descriptions"
"""The stream of a decoder that reads text. It is no tensor: see each photo's `description`."""

_FILES_FOLDER = "encoder"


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


class EncoderRecord(BaseModel):
    """A stored description of an encoder, with enough to recognise it and to rebuild it.

    `files` maps options to copies of local weights, relative to the store or the run. `code` is the
    digest of an encoder from a `--plugin` file.
    """

    name: str
    fingerprint: str
    imported: bool
    reads_descriptions: bool = False
    recipe: dict[str, Any]
    streams: dict[str, StreamShape]
    options: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)
    code: str | None = None

    @classmethod
    def of(cls, name: str, encoder: Encoder) -> Self:
        recipe = dict(encoder.recipe())
        return cls(
            name=name,
            fingerprint=_fingerprint([name, recipe]),
            imported=encoder.imported,
            reads_descriptions=encoder.reads_descriptions,
            recipe=recipe,
            streams=dict(encoder.streams),
            options=encoder.pinned_options().model_dump(mode="json"),
            files={
                option: f"{_FILES_FOLDER}/{option}/{Path(os.path.normpath(path.absolute())).name}"
                for option, path in encoder.local_files().items()
            },
            code=registry.source_digest("encoder", name),
        )

    @classmethod
    def none(cls, *, reads_descriptions: bool = False) -> Self:
        """The record for a decoder that reads photos, or their descriptions, itself."""
        return cls(
            name="none",
            fingerprint="none",
            imported=False,
            reads_descriptions=reads_descriptions,
            recipe={},
            streams={},
            options={},
        )

    def revised(self, code: str | None) -> Self:
        """The record of the same recipe after an edit that left the plugin's file as `code`."""
        fingerprint = _fingerprint([self.name, self.recipe, code])
        return self.model_copy(update={"fingerprint": fingerprint, "code": code})

    def has_recipe_of(self, other: "EncoderRecord") -> bool:
        return self.revised(None).fingerprint == other.revised(None).fingerprint

    @property
    def is_edited(self) -> bool:
        """Whether the plugin's file, if this command has it, has changed since."""
        now = registry.source_digest("encoder", self.name) if self.code else None
        return now not in (None, self.code)

    @property
    def offered(self) -> dict[str, StreamShape]:
        """The streams that a decoder may ask for. Descriptions stand in for appearance."""
        if self.reads_descriptions and "language" in self.streams:
            return {"visual": self.streams["language"]} | self.streams
        return self.streams

    def stored_name(self, stream: str) -> str:
        return stream if stream in self.streams else "language"

    def lacking(self, streams: Iterable[str]) -> list[str]:
        """Those of a decoder's streams that these features cannot give."""
        text = [DESCRIPTIONS] if self.reads_descriptions else []
        return [stream for stream in streams if stream not in (*self.offered, *text)]

    @property
    def description(self) -> str:
        if self.imported:
            return f"imported by {self.name}, recipe unknown"
        return str(self.recipe.get("architecture", self.name))

    def options_in(self, folder: Path) -> dict[str, Any]:
        """The encoder's options, with local weights pointing at the copies in `folder`."""
        return self.options | {option: str(folder / file) for option, file in self.files.items()}

    def copy_files(self, encoder: Encoder, folder: Path) -> None:
        for option, source in encoder.local_files().items():
            copy_weights(source, folder / self.files[option], shutil.copyfile)

    def share_files(self, source: Path, folder: Path) -> None:
        """Give `folder` the copies that `source` holds, as hard links where that is possible."""
        for file in self.files.values():
            copy_weights(source / file, folder / file, _link_or_copy)


def _fingerprint(identity: list[Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def copy_weights(source: Path, target: Path, copy_file: Callable[[Any, Any], object]) -> None:
    """Copy a file or a folder of weights, without hidden files, unless `target` is there."""
    if target.exists():
        return

    def left_out(folder: str, names: list[str]) -> list[str]:
        # A workspace inside the model's folder must not be copied into itself.
        above = target.resolve().parents
        return [n for n in names if n.startswith(".") or Path(folder, n).resolve() in above]

    with atomic_path(target) as temporary:
        if source.is_dir():
            shutil.copytree(source, temporary, copy_function=copy_file, ignore=left_out)
        else:
            copy_file(source, temporary)


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
