"""A recipe's sweep: a grid of settings, and names for its points."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from storyctl.config import Config, as_typed, checked_sections
from storyctl.errors import StoryctlError

Grid = dict[str, list[Any]]
"""The values to try, under each setting's dotted name."""

_LONGEST_NAME = 100


def read_grid(table: Any, place: str, *, others: Collection[str] = ()) -> Grid:
    """`others` are the table's own keys, each of which comes back as a list of one."""
    if not isinstance(table, dict):
        raise StoryctlError(f"{place}: this is not a table.", hint="Begin it with [sweep].")
    # A dotted name may be written with or without quotes.
    given = Config().with_flags(table).dotted()
    grid = {key: [given.pop(key)] for key in others if key in given}
    for key, values in given.items():
        if "." not in key or not isinstance(values, list) or not values:
            raise StoryctlError(
                f"{place}: {key} is not a setting with a list of values.",
                hint="Write, for example, mle.rate = [1e-3, 2e-4] or train.seed = [0, 1].",
            )
        checked_sections({key.partition(".")[0]: {}}, place)
    return grid | given


def combinations(grid: Grid) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def label(system: str, values: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={as_typed(value)}" for key, value in values.items())
    return f"{system} ({listed})" if values else system


def folder_name(system: str, values: Mapping[str, Any]) -> str:
    """As in `mle-hidden8-rate0.01`. It stays the same when the sweep is widened or reordered."""
    parts = (f"-{key.rpartition('.')[2]}{as_typed(values[key])}" for key in sorted(values))
    whole = "".join(parts)
    safe = re.sub(r"[^a-z0-9_.+-]+", "_", whole.lower())[:_LONGEST_NAME]
    # Values that differ must not share a folder, even where file names ignore case.
    mark = "" if safe == whole else "-" + hashlib.sha256(whole.encode()).hexdigest()[:6]
    return f"{system}{safe}{mark}"
