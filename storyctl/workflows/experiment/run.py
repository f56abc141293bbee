"""`experiment`: train a recipe's systems, write one split's stories with each, and compare them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.config import Config
from storyctl.evaluation.compare.rows import chosen_controls
from storyctl.evaluation.metric_selection import choose_metrics
from storyctl.processes import current_group
from storyctl.reporting import note, quietly
from storyctl.scoring.protocols import protocol_named
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.training.settings import TrainOptions
from storyctl.workflows.compare import Comparison, compare
from storyctl.workflows.experiment.recipe import Recipe
from storyctl.workflows.sample import write_predictions
from storyctl.workflows.train.run import run_training
from storyctl.workflows.train.setup import choose_setup


def experiment(
    recipe: Recipe,
    workspace: Config,
    with_flags: Callable[[Config], Config],
    *,
    systems: Sequence[str] = (),
    seeds: Sequence[int] = (),
    split: str | None = None,
) -> Iterator[tuple[str, Comparison]]:
    """Yield each table under its title. Runs are `runs/RECIPE-SYSTEM`, and resume as any do."""
    shared = workspace.overlaid(recipe.shared)
    names = recipe.with_parents(list(systems or recipe.systems))
    configs = {name: with_flags(recipe.settings_of(name, workspace)) for name in names}
    _check(recipe, list(configs.values()))
    files: dict[str, list[Path]] = {name: [] for name in names}
    for seed in dict.fromkeys(seeds) or [with_flags(shared).options("train", TrainOptions).seed]:
        for name in names:
            system = recipe.systems[name]
            note(f"System {name} ({names.index(name) + 1} of {len(names)}).")
            places = {
                "train.run": _run_path(recipe, name, seed),
                "train.warm_start": system.parent and _run_path(recipe, system.parent, seed),
                "train.seed": _seed_of(recipe, name, seed),
            }
            if any(file.parent == places["train.run"] for file in files[name]):
                continue
            files[name].append(_train_and_write(configs[name].with_flags(places), split))
    if not current_group().is_main:
        return
    runs = [paths[0].parent for paths in files.values()]
    options = with_flags(shared).over({"metric": _fitted_models(runs)}).section("metric")
    for table in recipe.tables:
        if rows := {name: files[name] for name in table.systems or names if name in files}:
            yield (
                table.title,
                compare(
                    rows,
                    protocol=table.protocol,
                    metrics=table.metrics,
                    controls=table.controls,
                    options=options,
                ),
            )


def _check(recipe: Recipe, configs: Sequence[Config]) -> None:
    """Find a slip in the last system or in a table now, and not after the others have trained."""
    with quietly():
        for config in configs:
            choose_setup(config, config.options("train", TrainOptions), None)
        for table in recipe.tables:
            choose_metrics(table.metrics, {}, defaults=())
            chosen_controls(table.controls, None)
            if table.protocol:
                protocol_named(table.protocol)


def _seed_of(recipe: Recipe, system: str, seed: int) -> int:
    """A system that names its own seed is trained once, whatever the experiment's seeds."""
    own = Config(recipe.systems[system].settings).section("train").get("seed", seed)
    return Config({"train": {"seed": own}}).options("train", TrainOptions).seed


def _run_path(recipe: Recipe, system: str, seed: int) -> Path:
    seed = _seed_of(recipe, system, seed)
    return RUNS_FOLDER / (f"{recipe.name}-{system}" + (f"-seed{seed}" if seed else ""))


def _train_and_write(config: Config, split: str | None) -> Path:
    run = run_training(config).run
    features = config.options("train", TrainOptions).features
    predictions = write_predictions(config, run_path=run, split=split, features=features)
    path = run / f"preds-{predictions.source['split']}.json"
    if current_group().is_main:
        predictions.write(path)
    return path


def _fitted_models(runs: Sequence[Path]) -> dict[str, Any]:
    """A reward's metric uses the model that the first run fitted, so every row has one judge."""
    models: dict[str, Any] = {}
    for run in map(Run.open, runs):
        for name in run.manifest.rewards:
            folder = run.rewards_folder / name
            if folder.is_dir() and "model" in registry.load("reward", name).Options.model_fields:
                models.setdefault(name, {"model": str(folder)})
    return models
