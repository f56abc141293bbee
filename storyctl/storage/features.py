"""The feature store: each photo once, in float16, in shards that are published whole.

A shard holds a list of photos, and one `.npy` file for each stream in the same order.
"""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from storyctl.errors import StoryctlError, first_line
from storyctl.files.atomic import atomic_path
from storyctl.files.manifest import Manifest
from storyctl.files.photos import is_recoloured
from storyctl.files.stamps import Stamp, stamp_of_text
from storyctl.files.text import read_json
from storyctl.processes import current_group, main_only
from storyctl.records import Photo, natural_key
from storyctl.storage.encoder import Encoder, EncoderRecord, Features, StreamShape
from storyctl.workspace import resolve

_INDEX = "photos.json"

FEATURES_FOLDER = Path("features")
_MANIFEST = "manifest.json"


class ShardIndex(Manifest):
    """The ids of a shard's photos and the stamps of their files, in the order of its rows.

    `in_srgb` is false for the shards of releases that did not apply colour profiles.
    """

    FORMAT: ClassVar[str] = "storyctl-shard"
    VERSION: ClassVar[int] = 1

    ids: list[str]
    stamps: list[Stamp | None]
    in_srgb: bool = False


def write_shard(folder: Path, index: ShardIndex, streams: Mapping[str, Features]) -> None:
    with atomic_path(folder) as temporary:
        temporary.mkdir()
        for name, features in streams.items():
            np.save(temporary / f"{name}.npy", features.values, allow_pickle=False)
            if features.mask is not None and not features.mask.all():
                np.save(temporary / f"{name}.mask.npy", features.mask, allow_pickle=False)
        index.write(temporary / _INDEX, indent=None)


class Shard:
    """One shard, opened for reading.

    Its files are checked on opening, so that damage shows before training and not during it.
    """

    def __init__(self, folder: Path, streams: Mapping[str, StreamShape]) -> None:
        self.folder = folder
        try:
            self.index = ShardIndex.read(folder / _INDEX)
            count = len(self.index.ids)
            if len(self.index.stamps) != count:
                raise ValueError(f"{_INDEX} has unequal numbers of ids and stamps.")
            self._values = {
                name: _MappedArray(folder / f"{name}.npy", (count, s.regions, s.width), np.float16)
                for name, s in streams.items()
            }
            self._masks = {
                name: _MappedArray(file, (count, shape.regions), np.bool_)
                for name, shape in streams.items()
                if (file := folder / f"{name}.mask.npy").exists()
            }
        except Exception as error:
            # NumPy parses a header as Python, which fails in many ways.
            if isinstance(error, PermissionError) or _is_from_newer_version(folder / _INDEX):
                raise
            reason = error.message if isinstance(error, StoryctlError) else first_line(error)
            raise StoryctlError(
                f"The shard {folder} is damaged: {reason}",
                hint="Delete that folder and run `storyctl extract` again; the rest is kept.",
            ) from None

    def values(self, stream: str, rows: Sequence[int]) -> NDArray[np.float16]:
        return self._values[stream].take(rows)

    def mask(self, stream: str, rows: Sequence[int]) -> NDArray[np.bool_] | bool:
        return self._masks[stream].take(rows) if stream in self._masks else True


def _is_from_newer_version(index: Path) -> bool:
    try:
        return bool(read_json(index)["version"] > ShardIndex.VERSION)
    except (StoryctlError, LookupError, TypeError):
        return False


class _MappedArray:
    """Mapped anew for each read.

    Maps that stayed open would hold a file descriptor for each of hundreds of shards, and every
    page ever touched would count as the process's memory.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: type[np.generic]) -> None:
        array = np.lib.format.open_memmap(path, mode="r")
        if array.shape != shape or array.dtype != dtype or not array.flags.c_contiguous:
            raise ValueError(f"{path.name} holds {array.dtype} {array.shape}, not {shape}.")
        self._path, self._shape, self._dtype, self._offset = path, shape, dtype, array.offset

    def take(self, rows: Sequence[int]) -> NDArray[Any]:
        with (
            self._path.open("rb", buffering=0) as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            return np.ndarray(self._shape, self._dtype, mapped, self._offset)[list(rows)]


class StoreManifest(Manifest):
    """The document that says what a feature store holds.

    `data` is the dataset last extracted. `bad_photos` maps photo ids to what was wrong.
    """

    FORMAT: ClassVar[str] = "storyctl-features"
    VERSION: ClassVar[int] = 1

    encoder: EncoderRecord
    data: str | None = None
    bad_photos: dict[str, str] = Field(default_factory=dict)


class Location(NamedTuple):
    """The place of one photo's features: a shard, and a row in it."""

    shard: int
    row: int


class FeatureStore:
    """A folder of the features that one encoder has extracted, looked up by photo."""

    def __init__(self, path: Path) -> None:
        if not self.exists(path):
            raise StoryctlError(
                f"{path} is not a feature store.",
                hint="Name a folder that `storyctl extract` made under features/.",
            )
        self.path = path
        self.manifest = StoreManifest.read(path / _MANIFEST)
        self.encoder = self.manifest.encoder

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / _MANIFEST).is_file()

    @classmethod
    def create(cls, path: Path, encoder: EncoderRecord) -> "FeatureStore":
        StoreManifest(encoder=encoder).write(path / _MANIFEST)
        return cls(path)

    @staticmethod
    def paths_in(root: Path) -> list[Path]:
        """The stores in `root`, the most recently extracted first."""
        manifests = sorted(root.glob(f"*/{_MANIFEST}"), key=lambda file: -file.stat().st_mtime_ns)
        return [file.parent for file in manifests]

    @property
    def is_empty(self) -> bool:
        return not any(self.path.glob("shards/[!.]*"))

    @main_only
    def save_manifest(self) -> None:
        self.manifest.write(self.path / _MANIFEST)

    def locate(self, photo: Photo) -> Location | None:
        """Find the features of this very photo: datasets may share ids, and files may change."""
        locations = self._locations.get(photo.id)
        if not locations:
            return None
        if self.encoder.reads_descriptions:
            wanted = stamp_of_text(photo.description)
            return next((at for at in locations if self.stamp_at(at) == wanted), None)
        if photo.path is None or self.encoder.imported:
            return locations[-1]
        try:
            for location in reversed(locations):
                stamp = self.stamp_at(location)
                if stamp is None or stamp.matches(photo.path):
                    return location
        except OSError:
            # Features are often moved to a cluster without their photos.
            return locations[-1]
        return None

    def is_current(self, photo: Photo) -> bool:
        """Whether the store has the features that encoding the photo would give today.

        Those of a photo whose colour profile was not applied can still be read, but are outdated.
        """
        if (location := self.locate(photo)) is None:
            return False
        has_no_pixels = self.encoder.imported or self.encoder.reads_descriptions
        in_srgb = self._shards[location.shard].index.in_srgb
        return has_no_pixels or in_srgb or not is_recoloured(photo.path)

    def versions_of(self, photo: Photo) -> int:
        """How many different files have been stored under the photo's id."""
        stamps = map(self.stamp_at, self._locations.get(photo.id, ()))
        return len({(stamp.size, stamp.digest) for stamp in stamps if stamp})

    def read(self, locations: Sequence[Location], streams: Iterable[str]) -> dict[str, Features]:
        slots: dict[int, list[int]] = defaultdict(list)
        for slot, location in enumerate(locations):
            slots[location.shard].append(slot)
        found = {}
        for name in streams:
            shape, stored = self.encoder.offered[name], self.encoder.stored_name(name)
            values = np.empty((len(locations), shape.regions, shape.width), np.float16)
            mask = np.empty((len(locations), shape.regions), np.bool_)
            for number, chosen in slots.items():
                rows = [locations[slot].row for slot in chosen]
                values[chosen] = self._shards[number].values(stored, rows)
                mask[chosen] = self._shards[number].mask(stored, rows)
            found[name] = Features(values, mask)
        return found

    def append(
        self, ids: Sequence[str], stamps: Sequence[Stamp | None], streams: Mapping[str, Features]
    ) -> None:
        """Publish one shard. The caller's process group must hold the store's lock."""
        shards, locations, rank = self._shards, self._locations, current_group().rank
        numbers = (shard.folder.name.partition("-")[0] for shard in shards)
        number = max((int(number) for number in numbers if number.isdecimal()), default=0) + 1
        folder = self.path / "shards" / (f"{number:06d}" + (f"-{rank}" if rank else ""))
        write_shard(folder, ShardIndex(ids=list(ids), stamps=list(stamps), in_srgb=True), streams)
        shards.append(Shard(folder, self.encoder.streams))
        _add_locations(locations, len(shards) - 1, ids)

    def stamp_at(self, location: Location) -> Stamp | None:
        return self._shards[location.shard].index.stamps[location.row]

    @cached_property
    def _shards(self) -> list[Shard]:
        folders = [folder for folder in self.path.glob("shards/[!.]*") if folder.is_dir()]
        folders.sort(key=lambda folder: natural_key(folder.name))
        return [Shard(folder, self.encoder.streams) for folder in folders]

    @cached_property
    def _locations(self) -> dict[str, list[Location]]:
        locations: dict[str, list[Location]] = {}
        for number, shard in enumerate(self._shards):
            _add_locations(locations, number, shard.index.ids)
        return locations


class StoredFeatures:
    """A read-only view of whatever `extract` has stored in the workspace with this very encoder."""

    def __init__(self, name: str, encoder: Encoder) -> None:
        path = store_path(record_for_store(name, encoder))
        self._store = FeatureStore(path) if FeatureStore.exists(path) else None

    def get(self, photo: Photo, stream: str) -> Features | None:
        if (
            self._store
            and self._store.is_current(photo)
            and (location := self._store.locate(photo))
        ):
            return self._store.read([location], [stream])[stream]
        return None


def record_for_store(name: str, encoder: Encoder) -> EncoderRecord:
    """The encoder's record, with a new fingerprint if its file was edited after an extract."""
    record = EncoderRecord.of(name, encoder)
    revised, first = record.revised(record.code), store_path(record)
    is_edited = FeatureStore.exists(first) and FeatureStore(first).encoder.is_edited
    return revised if is_edited or FeatureStore.exists(store_path(revised)) else record


def store_path(encoder: EncoderRecord) -> Path:
    return resolve(FEATURES_FOLDER) / f"{encoder.name}-{encoder.fingerprint}"


def _add_locations(locations: dict[str, list[Location]], shard: int, ids: Sequence[str]) -> None:
    for row, photo_id in enumerate(ids):
        locations.setdefault(photo_id, []).append(Location(shard, row))
