"""A recipe: ordinary settings, the systems that differ from them, and the tables to print."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from storyctl.config import Config, checked_sections, read_toml
from storyctl.errors import StoryctlError
from storyctl.options import LISTED, Options, parse_options


class TableOptions(Options):
    """A recipe's table, set like `compare`. `systems` names the rows, baseline first."""

    title: str = ""
    systems: Annotated[tuple[str, ...], LISTED] = ()
    protocol: str | None = None
    metrics: Annotated[tuple[str, ...], LISTED] = ()
    controls: Annotated[tuple[str, ...], LISTED] = ()


@dataclass(frozen=True, kw_only=True)
class System:
    """One system of a recipe. `parent` is the system whose weights it starts from."""

    parent: str | None
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe file: the shared settings, the systems in order, and the tables."""

    name: str
    shared: dict[str, Any]
    systems: dict[str, System]
    tables: list[TableOptions]

    def settings_of(self, system: str, workspace: Config) -> Config:
        return workspace.overlaid(self.shared).overlaid(self.systems[system].settings)

    def with_parents(self, names: list[str]) -> list[str]:
        """These systems and all that they start from, in the recipe's order."""
        needed = set(names)
        if unknown := [name for name in names if name not in self.systems]:
            raise StoryctlError(
                f"The recipe {self.name} has no system {unknown[0]}.",
                hint=f"It has: {', '.join(self.systems)}.",
            )
        for name, system in reversed(self.systems.items()):
            if name in needed and system.parent:
                needed.add(system.parent)
        return [name for name in self.systems if name in needed]


def read_recipe(path: Path) -> Recipe:
    document = read_toml(path)
    listed, tables = document.pop("systems", None), document.pop("tables", [{}])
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
        if parent is not None and str(parent) not in systems:
            raise StoryctlError(
                f"{place}: no system named {parent} comes before it.", hint="Correct its `from`."
            )
        systems[name] = System(parent=parent, settings=checked_sections(settings, place))
    recipe = Recipe(
        name=path.stem,
        shared=checked_sections(document, str(path)),
        systems=systems,
        tables=[parse_options(TableOptions, table, section="tables") for table in tables],
    )
    recipe.with_parents([name for table in recipe.tables for name in table.systems])
    return recipe
