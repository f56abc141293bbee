"""The contract of a dataset reader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from storyctl.options import Plugin
from storyctl.records import Story


class Reader(Plugin, ABC):
    """Turns a dataset's files into human stories."""

    protocol: ClassVar[str | None] = None
    """The scoring protocol that papers on this dataset use."""

    columns: Mapping[str, str] | None = None
    """The user's `data.columns`. A reader that heeds them declares `columns = {}`."""

    @classmethod
    @abstractmethod
    def detect(cls, path: Path) -> bool:
        """Say, cheaply, whether this file or folder is in the reader's format."""

    @abstractmethod
    def read(self, path: Path) -> list[Story]:
        """Return the stories of every split. The usual splits are `train`, `val` and `test`.

        A photo whose file is absent is no error here: the core lists those.
        """
