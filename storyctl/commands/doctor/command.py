"""The `storyctl doctor` command."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import AsJson, Assignments, ConfigFile
from storyctl.output.console import plain, show, show_json

if TYPE_CHECKING:
    from storyctl.commands.doctor.checks import Check
    from storyctl.config import Config


def doctor(
    corenlp: Annotated[
        Path | None,
        typer.Option("--corenlp", metavar="DIR", help="A folder with SPICE's CoreNLP 3.6.0 jars."),
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also check all that this recipe needs.")
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch what the recipe or the settings need.")
    ] = False,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also check this dataset's photos and splits."),
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Check the installation, a recipe's models or a dataset, and say how to fix each fault."""
    from rich.table import Column, Table

    from storyctl.commands.doctor import examine
    from storyctl.config import Config, load_config

    further: list[Check] = []
    asks_for_needs = bool(recipe or download or config or assignments)
    settings = Config()
    if asks_for_needs or data:
        settings = load_config(config, assignments or ())
    if asks_for_needs:
        further += _needs(recipe, settings, assignments or ())
    if data:
        further += _dataset(data, settings)
    findings = examine(further, corenlp=corenlp, download=download)
    healthy = all(finding.ok for finding in findings if finding.required)
    if as_json:
        show_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        # Folded, because a path or an address that is cut short is of no use.
        details = Column("Details", overflow="fold")
        table = Table("Check", "Status", "Needed for", details, box=None, pad_edge=False)
        for finding in findings:
            if finding.ok:
                status = plain("ok", "green")
            elif finding.required:
                status = plain("failed", "bold red")
            else:
                status = plain("warning", "yellow")
            detail = f"{finding.detail}\nFix: {finding.fix}" if finding.fix else finding.detail
            table.add_row(finding.name, status, finding.needed_for, plain(detail))
        show(table)
    if not healthy:
        raise typer.Exit(1)


def _needs(path: Path | None, settings: "Config", assignments: Sequence[str]) -> list["Check"]:
    from storyctl.commands.doctor.needs import needs_checks
    from storyctl.commands.experiment.recipe import read_recipe

    if path is None:
        return needs_checks({"as set": settings}, ())
    recipe = read_recipe(path)
    systems = {
        name: recipe.settings_of(name, settings).with_assignments(assignments)
        for name in recipe.systems
    }
    return needs_checks(systems, recipe.tables)


def _dataset(path: Path, settings: "Config") -> list["Check"]:
    from storyctl.commands.doctor.dataset import dataset_checks
    from storyctl.data.dataset import DataOptions, open_dataset

    data = settings.options("data", DataOptions)
    return dataset_checks(open_dataset(path, reader_name=data.reader, columns=data.columns))
