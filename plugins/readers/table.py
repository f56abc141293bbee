"""Any table of photos and texts: CSV, Excel, JSON, JSON Lines or Parquet."""

from collections.abc import Mapping
from pathlib import Path

from storyctl.api import Reader, Story
from storyctl.data.table_files import has_tables
from storyctl.data.tables import read_tables


class TableReader(Reader):
    """The reader of tables, which finds the columns by their names.

    It takes the file or its folder, in which each split may have files of its own.
    """

    columns: Mapping[str, str] = {}

    @classmethod
    def detect(cls, path: Path) -> bool:
        return has_tables(path)

    def read(self, path: Path) -> list[Story]:
        return read_tables(path, self.columns)
