"""DenseCap's HDF5, in its own layout and in the two of Ilinykh and Dobnik's release."""

from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from storyctl.api import StoryctlError, name_some, read_text, warn
from storyctl.errors import counted, first_line
from storyctl.files.text import split_lines
from storyctl_plugins.encoders.regions.imports import REMAKE, photo_key, storable

# Each part's names, and its number of axes. The authors' `scores` holds the decoder's states.
_PARTS = {
    "features": (("feats", "images"), 3),
    "boxes": (("boxes",), 3),
    "states": (("phrases", "scores"), 4),
}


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
