"""The contract of a decoder whose weights can also be saved for another library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Exported:
    """What the model card says of an export.

    `kind` finishes "This folder holds …". `usage` is Python that uses the folder at `path`, and
    `metadata` goes in the card's header, as the Hugging Face hub reads it.
    """

    kind: str
    usage: str
    metadata: Mapping[str, Any]


class Exportable(ABC):
    """A further base class for a decoder that `storyctl export` saves in another format too."""

    @classmethod
    @abstractmethod
    def export(
        cls, options: Any, weights: Mapping[str, Tensor], folder: Path, *, merge: bool
    ) -> Exported:
        """Write the trained `weights` into `folder`. With `merge`, write the whole model."""
