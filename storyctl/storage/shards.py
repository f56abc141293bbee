"""One shard of a feature store: a list of photos, and one `.npy` a stream in the same order."""

import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError, first_line
from storyctl.files.atomic import atomic_path
from storyctl.files.manifest import Manifest
from storyctl.files.stamps import Stamp
from storyctl.files.text import read_json
from storyctl.storage.encoder import Features, StreamShape

_INDEX = "photos.json"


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
