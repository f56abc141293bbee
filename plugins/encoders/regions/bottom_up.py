"""Imports bottom-up region features."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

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
    files_below,
    unknown_recipe,
)
from storyctl_plugins.encoders.regions.bottom_up_files import NpzFiles, TsvFiles
from storyctl_plugins.encoders.regions.imports import REMAKE, photo_key
from storyctl_plugins.encoders.regions.padding import Regions, padded


class BottomUpOptions(Options):
    """The importer's options. `path` is a TSV file, or a folder of them or of NPZ files."""

    path: Path
    regions: int = Field(50, ge=1, le=1000)


class BottomUpImporter(Encoder):
    """An encoder that reads each photo's regions from files of bottom-up features."""

    Options = BottomUpOptions
    options: BottomUpOptions
    imported = True

    def __init__(self, options: BottomUpOptions) -> None:
        super().__init__(options)
        path = options.path.expanduser()
        tables = _tables_in(path) if path.is_dir() else [path]
        self._files = TsvFiles(tables) if tables else NpzFiles(path)
        probes = (self._files.read(key, None)["visual"] for key in self._files.places)
        if not (first := list(islice(filter(len, probes), 1))):
            raise StoryctlError(
                f"There are no bottom-up features in {path}.",
                hint="Set encoder.path to a TSV file, or to a folder of .tsv or .npz files.",
            )
        [self._probe] = first

    @property
    def streams(self) -> dict[str, StreamShape]:
        widths = {"visual": self._probe.shape[1], BOXES: 4}
        return {name: StreamShape(self.options.regions, width) for name, width in widths.items()}

    def recipe(self) -> dict[str, Any]:
        return unknown_recipe([self._probe], regions=self.options.regions)

    def load(self, photo: Photo) -> Regions:
        if (key := photo_key(photo.id)) not in self._files.places:
            raise BadPhotoError(f"it has no features in {self.options.path}")
        regions, width = self._files.read(key, photo.path), self._probe.shape[1]
        if len(regions["visual"]) and (found := regions["visual"].shape[1]) != width:
            raise StoryctlError(
                f"{self._files.place(key)}: a region has {found:,} numbers, not {width:,}.",
                hint=REMAKE,
            )
        return regions

    def encode(self, loaded: Sequence[Regions]) -> dict[str, Features]:
        return padded(loaded, self.streams)


def _tables_in(root: Path) -> list[Path]:
    # The published training set is in parts, named `.tsv.0` and `.tsv.1`.
    return [
        Path(folder, name)
        for folder, names in files_below(root)
        for name in names
        if name.rstrip(".0123456789").lower().endswith(".tsv") and not name.startswith(".")
    ]
