"""Imports the ResNet features that come with AREL: `fc/<split>/<photo id>.npy`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storyctl.api import (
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

_FILES_IN_FINGERPRINT = 8


class ArelOptions(Options):
    """The options of the `arel` importer."""

    path: Path = Path("data/resnet_features")
    """The folder of AREL's ResNet features, which holds `fc/<split>/<photo id>.npy`."""


class ArelImporter(Encoder):
    """An encoder that reads each photo's vector from AREL's files."""

    Options = ArelOptions
    options: ArelOptions
    imported = True
    batch_size = 256

    def __init__(self, options: ArelOptions) -> None:
        super().__init__(options)
        # The download also has `conv` maps under the same photo ids.
        given = options.path.expanduser()
        root = next(filter(Path.is_dir, [given / "resnet_features" / "fc", given / "fc"]), given)
        self._files = {
            name.removesuffix(".npy"): f"{folder}/{name}"
            for folder, names in files_below(root)
            for name in names
            if name.endswith(".npy") and not name.startswith(".")
        }
        self._probes = self._first_vectors()
        if not self._probes:
            raise StoryctlError(
                f"There are no usable .npy feature vectors under {options.path}.",
                hint="Name AREL's resnet_features folder: --set encoder.path=FOLDER.",
            )
        self._width = mode(map(len, self._probes))

    @property
    def streams(self) -> dict[str, StreamShape]:
        return {"visual": StreamShape(regions=1, width=self._width)}

    def recipe(self) -> dict[str, Any]:
        return unknown_recipe(self._probes)

    def load(self, photo: Photo) -> NDArray[np.float32]:
        file = self._files.get(photo.id) or self._files.get(Path(photo.id).stem)
        if file is None:
            raise BadPhotoError(f"it has no .npy file under {self.options.path}")
        vector = _read_vector(file)
        if len(vector) != self._width:
            raise BadPhotoError(f"{file} holds {len(vector)} numbers, not {self._width}")
        return vector

    def encode(self, loaded: Sequence[NDArray[np.float32]]) -> dict[str, Features]:
        return {"visual": Features(np.stack(loaded)[:, None])}

    def _first_vectors(self) -> list[NDArray[np.float32]]:
        vectors = []
        for photo_id in sorted(self._files):
            try:
                vectors.append(_read_vector(self._files[photo_id]))
            except BadPhotoError:
                continue
            if len(vectors) == _FILES_IN_FINGERPRINT:
                break
        return vectors


def _read_vector(file: str) -> NDArray[np.float32]:
    try:
        # Mapping reads the header alone, so a false size in it cannot exhaust memory.
        array = np.lib.format.open_memmap(file, mode="r")
    except Exception:
        # NumPy parses the header as Python, which fails in many ways.
        raise BadPhotoError(f"{file} is damaged or holds pickled objects") from None
    if array.dtype.kind != "f" or array.squeeze().ndim != 1:
        raise BadPhotoError(f"{file} holds {array.dtype} {array.shape}, not one vector")
    with np.errstate(over="ignore"):
        vector = np.array(array, dtype=np.float32).reshape(-1)
    if not (np.abs(vector) <= np.finfo(np.float16).max).all():
        raise BadPhotoError(f"{file} holds numbers that are not finite in float16")
    if not vector.any():
        raise BadPhotoError(f"{file} holds only zeros")
    return vector
