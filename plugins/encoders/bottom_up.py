"""Imports bottom-up features (Anderson et al. 2018), as published in TSV or as unpacked to NPZ."""

import zipfile
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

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
    files_below,
    open_photo,
    unknown_recipe,
)
from storyctl.files.text import cannot_read
from storyctl_plugins.encoders.region_arrays import REMAKE, Regions, padded, photo_key, storable

_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
_MOST_BYTES_A_PHOTO = 2**26


class BottomUpOptions(Options):
    """The options of the `bottom-up` importer."""

    path: Path
    """A TSV file, or a folder of TSV or `.npz` files."""
    regions: int = Field(50, ge=1, le=1000)
    """The most regions that are kept of a photo."""


class BottomUpImporter(Encoder):
    """An encoder that reads each photo's regions from files of bottom-up features.

    It gives the streams `visual` and `boxes`. `42`, `42.jpg` and `COCO_val2014_000000000042.jpg`
    all name the same photo.
    """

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


class TsvFiles:
    """A reader of bottom-up features in TSV files.

    It remembers where each photo's line starts. The first of a repeated id counts.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self.places: dict[str, tuple[Path, int, int]] = {}
        for path in files:
            try:
                self._index(path)
            except OSError as error:
                raise cannot_read(path, error) from None

    def place(self, key: str) -> str:
        path, number, _ = self.places[key]
        return f"{path}, line {number:,}"

    def read(self, key: str, photo: Path | None) -> Regions:
        path, _, offset = self.places[key]
        with path.open("rb") as file:
            file.seek(offset)
            cells = [cell.strip(b'" \r\n') for cell in file.readline().split(b"\t")]
        try:
            width, height, count = map(int, cells[1:4])
            boxes = _decoded(cells[4]).reshape(count, 4) / max(width, height, 1)
            features = _decoded(cells[5]).reshape(count, -1 if count else 0)
        except ValueError:
            raise StoryctlError(
                f"{self.place(key)}: this is not a photo's size and count of regions, "
                "followed by that many boxes and features in base64.",
                hint=REMAKE,
            ) from None
        place = self.place(key)
        return {"visual": storable(features, place), BOXES: storable(boxes, place)}

    def _index(self, path: Path) -> None:
        with path.open("rb", buffering=2**20) as file:
            lines = iter(lambda: file.readline(_MOST_BYTES_A_PHOTO), b"")
            for number, line in enumerate(lines, start=1):
                name = line[:1000].removeprefix(BOM_UTF8).partition(b"\t")[0].strip(b'" \r\n')
                if not name or name.lower() == b"image_id":
                    continue
                if (cells := line.rstrip().count(b"\t") + 1) not in (len(_COLUMNS), 4):
                    raise StoryctlError(
                        f"{path}, line {number:,}: expected {len(_COLUMNS)} cells between tabs "
                        f"({', '.join(_COLUMNS)}), and found {cells}.",
                        hint=REMAKE,
                    )
                place = path, number, file.tell() - len(line)
                self.places.setdefault(photo_key(name.decode(errors="replace")), place)


def _decoded(cell: bytes) -> NDArray[np.float32]:
    # Python 3 scripts often wrote the bytes' repr.
    return np.frombuffer(b64decode(cell.removeprefix(b"b'").rstrip(b"'"), validate=True), "<f4")


class NpzFiles:
    """A reader of bottom-up features with one NPZ file a photo.

    The file is `NAME_att/ID.npz`, with `NAME_box/ID.npy` beside it if there are boxes.
    """

    def __init__(self, root: Path) -> None:
        self.places = {
            photo_key(name.removesuffix(".npz")): f"{folder}/{name}"
            for folder, names in files_below(root)
            for name in names
            if name.endswith(".npz") and not name.startswith(".")
        }

    def place(self, key: str) -> str:
        return self.places[key]

    def read(self, key: str, photo: Path | None) -> Regions:
        file = Path(self.places[key])
        features = _matrix(file)
        folder = file.absolute().parent
        beside = folder.with_name(f"{folder.name.removesuffix('_att')}_box") / f"{file.stem}.npy"
        if not beside.is_file():
            return {"visual": features}
        if (boxes := _matrix(beside)).shape != (len(features), 4):
            raise StoryctlError(
                f"{beside} holds {boxes.shape}, not {len(features)} boxes.", hint=REMAKE
            )
        try:
            # These boxes are in pixels, and only the photo knows its size.
            return {"visual": features, BOXES: boxes / max(open_photo(photo).size)}
        except BadPhotoError:
            return {"visual": features}


def _matrix(file: Path) -> NDArray[np.float32]:
    try:
        values = _from_archive(file) if file.suffix == ".npz" else np.load(file, "r", False)
    except Exception:
        # NumPy parses the header as Python, which fails in many ways.
        raise StoryctlError(
            f"{file} is damaged, holds pickled objects, or has no array named feat.", hint=REMAKE
        ) from None
    if values.dtype.kind != "f" or values.ndim < 2 or not values.shape[-1]:
        raise StoryctlError(
            f"{file} holds {values.dtype} {values.shape}, not a row a region.", hint=REMAKE
        )
    return storable(np.reshape(values, (-1, values.shape[-1])), str(file))


def _from_archive(file: Path) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive, archive.open("feat.npy") as member:
        if archive.getinfo("feat.npy").file_size > _MOST_BYTES_A_PHOTO:
            raise ValueError("too large")
        return np.lib.format.read_array(member, allow_pickle=False)
