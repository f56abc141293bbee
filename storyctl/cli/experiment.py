"""The `storyctl experiment` command."""

from pathlib import Path
from typing import Annotated

import typer

from storyctl.cli import scoring
from storyctl.cli.comparison_tables import comparison_table
from storyctl.cli.console import plain, show, show_json
from storyctl.cli.flags import AsJson, Assignments, Data, FeatureFolder, Steps
from storyctl.cli.tables import Format, show_tables


def experiment(
    recipe: Annotated[
        Path, typer.Argument(metavar="RECIPE", help="A TOML file, as in examples/recipes.")
    ],
    data: Data = None,
    features: FeatureFolder = None,
    systems: Annotated[
        list[str] | None,
        typer.Option(
            "--system", metavar="NAME", help="Only this one, and any that it starts from."
        ),
    ] = None,
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", metavar="N", help="Repeat it to average seeds.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to compare on. Default: test")
    ] = None,
    steps: Steps = None,
    assignments: Assignments = None,
    output_format: scoring.OutputFormat = Format.RICH,
    as_json: AsJson = False,
) -> None:
    """Train a recipe's systems and compare them. Repeat the command to resume it."""
    from storyctl.config import Config, load_config
    from storyctl.workflows.experiment.recipe import read_recipe

    def with_flags(config: Config) -> Config:
        flags = {"data.path": data, "train.features": features, "train.steps": steps}
        return config.with_assignments(assignments or ()).with_flags(flags)

    chosen, workspace = read_recipe(recipe), load_config()

    from storyctl.workflows.experiment.run import experiment as run_recipe

    as_json = as_json or output_format is Format.JSON
    documents = []
    failures: dict[str, str] = {}
    for title, result in run_recipe(
        chosen, workspace, with_flags, systems=systems or (), seeds=seeds or (), split=split
    ):
        failures |= result.failures
        rows = [scoring.as_document(system, per_item=False) for system in result.systems]
        documents.append({"title": title, **vars(result), "systems": rows})
        if not as_json:
            if title:
                show(plain(f"\n{title}\n", "bold"))
            show_tables(comparison_table(result, output_format), None, output_format)
    if as_json:
        show_json({"tables": documents})
    scoring.raise_failures(failures)
