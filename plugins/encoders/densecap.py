"""Imports DenseCap's features and phrases, which Ilinykh and Dobnik 2020 used.

The HDF5 file may have DenseCap's own layout, or either of the two in their release.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import h5py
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
    name_some,
    note,
    read_text,
    unknown_recipe,
    warn,
)
from storyctl.errors import counted, first_line
from storyctl.files.text import split_lines
from storyctl_plugins.encoders.densecap_phrases import (
    LONGER_SIDE,
    TEXT_ENCODER,
    DenseCapPhrases,
    corners,
)
from storyctl_plugins.encoders.region_arrays import REMAKE, Regions, padded, photo_key, storable

if TYPE_CHECKING:
    from storyctl_plugins.encoders.descriptions import TextEncoder

# Each part's names, and its number of axes. The authors' `scores` holds the decoder's states.
_PARTS = {
    "features": (("feats", "images"), 3),
    "boxes": (("boxes",), 3),
    "states": (("phrases", "scores"), 4),
}

_ROWS_IN_FINGERPRINT = 4


class DenseCapFile:
    """A reader of the regions in DenseCap's HDF5 file.

    `parts` has `features` [N, M, D], and may have `boxes` [N, M, 4], `states` [N, M, T, E].
    """

    def __init__(self, path: Path, listing: Path | None) -> None:
        self.path = path
        try:
            self._file = h5py.File(path, "r", locking=False)
            self.parts = {part: found for part in _PARTS if (found := self._find(part)) is not None}
            self._check_shapes()
            names = _listed(listing) if listing else self._own_names()
        except (OSError, KeyError, RuntimeError) as error:
            reason = first_line(error) if path.exists() else "there is no such file"
            raise StoryctlError(
                f"Cannot read {path} as HDF5: {reason}.", hint=f"Check encoder.path. {REMAKE}"
            ) from None
        self.rows = self._rows(names, listing or path)
        if self.parts["features"].dtype.kind != "f":
            warn(f"The features in {path} were cut to whole numbers, as the paper's release did.")

    def read(self, part: str, row: int, regions: int) -> NDArray[np.float32]:
        place = f"{self.path}, {self.parts[part].name.lstrip('/')}, row {row:,}"
        try:
            return storable(self.parts[part][row, :regions], place)
        except OSError as error:
            raise StoryctlError(f"{place}: {first_line(error)}.", hint=REMAKE) from None

    def _find(self, part: str) -> Any:
        names, axes = _PARTS[part]
        found = (self._file.get(name) for name in names)
        return next((d for d in found if isinstance(d, h5py.Dataset) and d.ndim == axes), None)

    def _check_shapes(self) -> None:
        if "features" not in self.parts:
            raise StoryctlError(
                f"{self.path} has no `feats` of shape [photo, region, width]; "
                f"it holds {name_some(list(self._file)) or 'nothing'}.",
                hint="Name the file that DenseCap's extract_features.lua wrote.",
            )
        expected = self.parts["features"].shape[:2]
        for part, found in self.parts.items():
            is_misshapen = found.shape[:2] != expected or (part == "boxes" and found.shape[2] != 4)
            if is_misshapen or not found.size or found.dtype.kind not in "fiu":
                raise StoryctlError(
                    f"{self.path}: {found.name.lstrip('/')} is {found.dtype} {found.shape}, "
                    f"which does not suit {expected[0]:,} photos of {expected[1]} regions.",
                    hint=REMAKE,
                )

    def _own_names(self) -> list[str]:
        if not isinstance(names := self._file.get("image_ids"), h5py.Dataset):
            raise StoryctlError(
                f"{self.path} does not say which photo each row is.",
                hint="Name the list of photos that DenseCap was given: --set encoder.photos=FILE.",
            )
        return [
            name.decode(errors="replace") if isinstance(name, bytes) else str(name)
            for name in np.ravel(names[()]).tolist()
        ]

    def _rows(self, names: list[str], source: Path) -> dict[str, int]:
        count = len(self.parts["features"])
        if len(names) != count:
            raise StoryctlError(
                f"{source} names {counted(len(names), 'photo')}, "
                f"but {self.path} has {counted(count, 'row')}.",
                hint="Set encoder.photos to the very list that DenseCap was given.",
            )
        # Stanford's list has a few photos twice. Two files of one name may be different photos.
        keys = Counter(map(photo_key, set(names)))
        if shared := [key for key, uses in keys.items() if uses > 1]:
            raise StoryctlError(
                f"{source} has several photos named {name_some(shared)}.",
                hint="Give every photo its own file name.",
            )
        return {photo_key(name): row for row, name in reversed(list(enumerate(names)))}


def _listed(path: Path) -> list[str]:
    return [line.strip() for line in split_lines(read_text(path)) if line.strip()]


class DenseCapOptions(Options):
    """The options of the `densecap` importer."""

    path: Path | None = None
    """DenseCap's HDF5 file (`feats`, `boxes`), or the paper's, which adds hidden states."""
    photos: Path | None = None
    """The list of photos that DenseCap was given, unless the file has `image_ids`."""
    results: Path | None = None
    """DenseCap's `results.json`, or a JSON object from photo ids to phrases."""
    regions: int = Field(50, ge=1, le=1000)
    """The most regions that are kept of a photo."""
    steps: Literal["all", "words"] = "all"
    """Sums a phrase's states over `all` steps, as the paper's code does, or over its words."""
    image_size: int = Field(LONGER_SIDE, ge=1)
    """The longer side, in pixels, of the photos that the boxes refer to."""
    text_encoder: str = TEXT_ENCODER
    """The model that encodes the phrases, if `path` has no hidden states."""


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
            from storyctl_plugins.encoders import descriptions

            self._text = descriptions.TextEncoder(find_model(options.text_encoder))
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
