"""The `experiment` command."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from storyctl.commands import score_flags
from storyctl.commands.flags import AsJson, Assignments, Data, FeatureFolder, Steps, Trackers
from storyctl.commands.score import as_document, raise_failures
from storyctl.output.console import plain, show, show_json
from storyctl.output.tables import Format, chosen_format, show_tables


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
        str | None,
        typer.Option(
            metavar="NAME", help="The split to compare on. Default: test, or validation in a sweep"
        ),
    ] = None,
    steps: Steps = None,
    track: Trackers = None,
    assignments: Assignments = None,
    output_format: score_flags.OutputFormat = Format.RICH,
    as_json: AsJson = False,
) -> None:
    """Train a recipe's systems and compare them. Repeat the command to resume it."""
    from storyctl.commands.experiment.recipe import read_recipe
    from storyctl.comparison.tables import comparison_table
    from storyctl.config import Config, load_config

    def with_flags(config: Config) -> Config:
        given = {"data.path": data, "train.features": features, "train.steps": steps}
        tracked = {"train.track": ",".join(track) if track else None}
        return config.with_assignments(assignments or ()).with_flags(given | tracked)

    output_format = chosen_format(output_format, as_json=as_json)
    # The experiment checks every system's settings, these among them.
    chosen, workspace = read_recipe(recipe), load_config()
    workspace.is_shared = True

    from storyctl.commands.experiment.run import experiment as run_recipe

    as_json = output_format is Format.JSON
    documents = []
    failures: dict[str, str] = {}
    for title, result, ranking in run_recipe(
        chosen, workspace, with_flags, systems=systems or (), seeds=seeds or (), split=split
    ):
        failures |= result.failures
        rows = [as_document(system, per_item=False) for system in result.systems]
        ranked = {"ranking": asdict(ranking)} if ranking else {}
        documents.append({"title": title, **vars(result), "systems": rows, **ranked})
        if not as_json:
            if title:
                show(plain(f"\n{title}\n", "bold"))
            table = comparison_table(result, output_format)
            notes = [*(ranking.notes if ranking else ()), *table.notes]
            show_tables(replace(table, notes=notes), None, output_format)
    if as_json:
        show_json({"tables": documents})
    raise_failures(failures)
