"""Imports DenseCap's features and phrases, which Ilinykh and Dobnik 2020 used."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from storyctl.api import (
    BOXES,
    BadPhotoError,
    Encoder,
    Features,
    Options,
    Photo,
    StoryctlError,
    StreamShape,
    find_model,
    note,
    unknown_recipe,
)
from storyctl_plugins.encoders.regions.densecap_file import DenseCapFile
from storyctl_plugins.encoders.regions.densecap_phrases import (
    LONGER_SIDE,
    TEXT_ENCODER,
    DenseCapPhrases,
    corners,
)
from storyctl_plugins.encoders.regions.imports import photo_key
from storyctl_plugins.encoders.regions.padding import Regions, padded

if TYPE_CHECKING:
    from storyctl_plugins.encoders.text_encoder import TextEncoder

_ROWS_IN_FINGERPRINT = 4


class DenseCapOptions(Options):
    """The options of the `densecap` importer.

    `path` is the HDF5 file, `photos` lists its rows, and `results` holds the phrases.

    A phrase's states are summed over `all` steps, as in the release, or over its `words` alone.
    Either sum is divided by its number of words.
    """

    path: Path | None = None
    photos: Path | None = None
    results: Path | None = None
    regions: int = Field(50, ge=1, le=1000)
    steps: Literal["all", "words"] = "all"
    image_size: int = Field(LONGER_SIDE, ge=1)
    text_encoder: str = TEXT_ENCODER


class _Loaded(NamedTuple):
    regions: Regions
    phrases: list[str]


class DenseCapImporter(Encoder):
    """An encoder that reads each photo's regions and phrases from DenseCap's output."""

    Options = DenseCapOptions
    options: DenseCapOptions
    imported = True

    def __init__(self, options: DenseCapOptions) -> None:
        super().__init__(options)
        if not (options.path or options.results):
            raise StoryctlError(
                "No DenseCap file is named.",
                hint="Add --set encoder.path=FILE.h5, --set encoder.results=FILE.json, or both.",
            )
        self._file = DenseCapFile(options.path, options.photos) if options.path else None
        self._parts = self._file.parts if self._file else {}
        if "states" in self._parts and not options.results:
            raise StoryctlError(
                f"{options.path} holds decoder states, which are averaged by each phrase's length.",
                hint="Name the phrases that go with it: --set encoder.results=FILE.json.",
            )
        self._phrases = options.results and DenseCapPhrases(options.results, options.image_size)
        self._text: TextEncoder | None = None
        if self._phrases and "states" not in self._parts:
            from storyctl_plugins.encoders import text_encoder

            self._text = text_encoder.TextEncoder(find_model(options.text_encoder))
            note(f"Language features: {options.text_encoder} over DenseCap's phrases.")

    @property
    def streams(self) -> dict[str, StreamShape]:
        names = {"features": "visual", "states": "language", "boxes": BOXES}
        widths = {names[part]: found.shape[-1] for part, found in self._parts.items()}
        if self._text:
            widths |= {"language": self._text.width, BOXES: 4}
        regions = min([self.options.regions, *(found.shape[1] for found in self._parts.values())])
        return {name: StreamShape(regions, width) for name, width in widths.items()}

    def recipe(self) -> dict[str, Any]:
        file = self._file
        rows = list(file.rows.items())[-_ROWS_IN_FINGERPRINT:] if file else []
        return unknown_recipe(
            (file.read("features", row, 1) for _, row in rows if file),
            photos=[name for name, _ in rows],
            phrases=self._phrases.digest if self._phrases else None,
            text_encoder=self._text.digest if self._text else None,
            **self.options.model_dump(include={"regions", "steps", "image_size"}),
        )

    def load(self, photo: Photo) -> _Loaded:
        parts = self._read(photo)
        regions: Regions = {}
        if "boxes" in parts:
            regions[BOXES] = corners(parts["boxes"], self.options.image_size)
        if "features" in parts:
            regions["visual"] = parts["features"]
        if not self._phrases:
            return _Loaded(regions, [])
        described = self._phrases.of(photo)
        phrases = described.phrases[: len(parts["features"]) if parts else self.options.regions]
        if BOXES in regions:
            # DenseCap's two scripts suppress overlaps differently, so ranks need not agree.
            phrases = described.nearest(regions[BOXES])
        elif described.boxes is not None:
            regions[BOXES] = described.boxes[: len(phrases)]
        if "states" in parts:
            regions["language"] = self._mean_states(parts["states"][: len(phrases)], phrases)
        return _Loaded(regions, phrases)

    def encode(self, loaded: Sequence[_Loaded]) -> dict[str, Features]:
        photos = [
            regions | {"language": self._text(phrases)} if self._text else regions
            for regions, phrases in loaded
        ]
        return padded(photos, self.streams)

    def _read(self, photo: Photo) -> dict[str, NDArray[np.float32]]:
        if self._file is None:
            return {}
        if (row := self._file.rows.get(photo_key(photo.id))) is None:
            raise BadPhotoError(f"it has no row in {self._file.path}")
        parts = {part: self._file.read(part, row, self.options.regions) for part in self._parts}
        # A photo with too few regions is filled up with zeros.
        count = np.flatnonzero(parts["features"].any(axis=1)).max(initial=-1) + 1
        return {part: values[:count] for part, values in parts.items()}

    def _mean_states(self, states: NDArray[np.float32], phrases: list[str]) -> NDArray[Any]:
        words = np.array([len(phrase.split()) for phrase in phrases]).clip(1, states.shape[1])
        if self.options.steps == "words":
            states = states * (np.arange(states.shape[1]) < words[:, None])[..., None]
        return states.sum(axis=1) / words[:, None]
