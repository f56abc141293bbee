"""A recipe: ordinary settings, the systems that differ from them, and the tables to print."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from storyctl.config import Config, Source, as_typed, checked_sections, nested, read_toml
from storyctl.errors import StoryctlError
from storyctl.options import LISTED, Options, parse_options
from storyctl.training.settings import TrainOptions

Grid = dict[str, list[Any]]
"""The values to try, under each setting's dotted name."""

_LONGEST_NAME = 100
_MOST_SYSTEMS = 1000


class TableOptions(Options):
    """A recipe's table, set like `compare`. `systems` names the rows, baseline first."""

    title: str = ""
    systems: Annotated[tuple[str, ...], LISTED] = ()
    protocol: str | None = None
    metrics: Annotated[tuple[str, ...], LISTED] = ()
    controls: Annotated[tuple[str, ...], LISTED] = ()


@dataclass(frozen=True, kw_only=True)
class System:
    """One system of a recipe. A sweep makes several out of the one that the recipe names `family`.

    `parent` is the system whose weights it starts from, and `swept` has its values of the sweep.
    """

    family: str
    parent: str | None
    settings: dict[str, Any]
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return label(self.family, self.swept)

    @property
    def searches(self) -> dict[str, Any]:
        """Its swept search settings. Systems that differ only in these share a run."""
        return {key: value for key, value in self.swept.items() if key.startswith("search.")}

    @property
    def run_name(self) -> str:
        trained = {key: value for key, value in self.swept.items() if key not in self.searches}
        return folder_name(self.family, trained)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe file: the shared settings, the systems in order, and the tables.

    `seeds` and `rank_by` are its sweep's.
    """

    name: str
    shared: dict[str, Any]
    systems: dict[str, System]
    tables: list[TableOptions]
    seeds: list[int]
    rank_by: str | None

    def shared_settings(self, workspace: Config) -> Config:
        return workspace.overlaid(self.shared, Source.FILE)

    def settings_of(self, system: str, workspace: Config, without: Collection[str] = ()) -> Config:
        own = Config(self.systems[system].settings).dotted()
        kept = nested({key: value for key, value in own.items() if key not in without})
        return self.shared_settings(workspace).overlaid(kept, Source.FILE)

    def members(self, names: Sequence[str]) -> list[str]:
        """The systems that these names stand for, or all if there are none."""
        found = []
        for name in names:
            if not (own := [key for key, s in self.systems.items() if name in (key, s.family)]):
                families = dict.fromkeys(system.family for system in self.systems.values())
                raise StoryctlError(
                    f"The recipe {self.name} has no system {name}.",
                    hint=f"It has: {', '.join(families)}.",
                )
            found += own
        return found or list(self.systems)

    def with_parents(self, names: Sequence[str]) -> list[str]:
        """These systems and all that they start from, in the recipe's order."""
        needed = set(self.members(names))
        for name, system in reversed(self.systems.items()):
            if name in needed and system.parent:
                needed.add(system.parent)
        return [name for name in self.systems if name in needed]


def read_recipe(path: Path) -> Recipe:
    document = read_toml(path)
    sweep = read_grid(document.pop("sweep", {}), f"{path}, sweep", others=("rank_by",))
    listed = document.pop("systems", {"model": {}} if sweep else None)
    tables, seeds = document.pop("tables", [{}]), sweep.pop("train.seed", [])
    [rank_by] = sweep.pop("rank_by", [None])
    if not isinstance(listed, dict) or not listed:
        raise StoryctlError(
            f"{path} names no systems.", hint="Add a [systems.NAME] table for each."
        )
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise StoryctlError(f"{path}: cannot read its tables.", hint="Begin each with [[tables]].")
    systems: dict[str, System] = {}
    for name, settings in listed.items():
        place = f"{path}, systems.{name}"
        if not re.fullmatch(r"[\w+-][\w.+-]*", name) or not isinstance(settings, dict):
            raise StoryctlError(
                f"{place}: this is not a system.",
                hint="Write [systems.NAME], with letters, digits and hyphens in the name.",
            )
        parent = settings.pop("from", None)
        parents = {key: s for key, s in systems.items() if s.family == str(parent)}
        if parent is not None and not parents:
            raise StoryctlError(
                f"{place}: no system named {parent} comes before it.", hint="Correct its `from`."
            )
        own = read_grid(settings.pop("sweep", {}), f"{place}.sweep")
        if "train.seed" in own:
            raise StoryctlError(
                f"{place}: all systems share the seeds.", hint="Put train.seed under [sweep]."
            )
        fixed = Config().overlaid(checked_sections(settings, place)).dotted()
        for key, system in _variants(name, fixed, sweep, own, parents):
            if systems.setdefault(key, system) is not system or len(systems) > _MOST_SYSTEMS:
                raise StoryctlError(
                    f"{place}: the sweep makes {key} twice, or over {_MOST_SYSTEMS:,} systems.",
                    hint="List each value once, and fewer of them.",
                )
    recipe = Recipe(
        name=path.stem,
        shared=checked_sections(document, str(path)),
        systems=systems,
        tables=[parse_options(TableOptions, table, section="tables") for table in tables],
        seeds=[parse_options(TrainOptions, {"seed": seed}, section="train").seed for seed in seeds],
        rank_by=rank_by and str(rank_by),
    )
    recipe.members([name for table in recipe.tables for name in table.systems])
    return recipe


def _variants(
    name: str, fixed: dict[str, Any], shared: Grid, own: Grid, parents: dict[str, System]
) -> Iterator[tuple[str, System]]:
    """One system for each point of its grid, from each system that its parent has become."""
    for parent in parents or [None]:
        inherited = parents[parent].swept if parent else {}
        grid = {key: values for key, values in shared.items() if key not in inherited | fixed}
        for values in combinations(grid | own):
            # Where both it and its parent have a value, its name needs both.
            swept = {
                f"{key} before" if key in fixed | values else key: value
                for key, value in inherited.items()
            }
            usable = {key: value for key, value in inherited.items() if " " not in key}
            settings, swept = nested(usable | fixed | values), swept | values
            yield (
                folder_name(name, swept),
                System(family=name, parent=parent, settings=settings, swept=swept),
            )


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
