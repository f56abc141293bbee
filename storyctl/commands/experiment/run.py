"""Running a recipe: training its systems, ranking a sweep, and comparing their stories."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from storyctl import registry
from storyctl.commands.experiment.recipe import Recipe, folder_name
from storyctl.comparison.compare import Comparison, compare
from storyctl.comparison.controls import chosen_controls
from storyctl.config import Config, Source
from storyctl.data.splits import canonical_split
from storyctl.errors import StoryctlError, name_some
from storyctl.generation.sampling import dataset_inputs, write_predictions
from storyctl.processes import current_group
from storyctl.reporting import note, progress, quietly, warn
from storyctl.scoring.measurement import choose_metrics
from storyctl.scoring.protocols import protocol_named
from storyctl.scoring.scorer import score
from storyctl.search.settings import SELECTION_KEYS
from storyctl.storage.runs import RUNS_FOLDER, Run
from storyctl.training.loop import DivergedError
from storyctl.training.method import choose_method
from storyctl.training.plan import stores_for
from storyctl.training.settings import TrainOptions
from storyctl.training.train import run_training

_Files = dict[str, list[Path]]
"""Each system's predictions, one file for each seed, in the folder of its run."""

_USUAL_SCORE = "meteor"


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """One system of a sweep, with its validation score averaged over its runs."""

    name: str
    system: str
    settings: dict[str, Any]
    value: float
    runs: list[Path]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """A sweep's systems, best first, and those that diverged. `notes` go under its table."""

    by: str
    systems: list[Ranked]
    diverged: list[str]
    notes: list[str]


class Ranker:
    """Ranks on `sweep.rank_by`, or else on the first table's first metric, or else on METEOR."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, table = recipe, recipe.tables[0]
        listed = [name for name in table.metrics if name not in ("default", "diagnostics")]
        self.metric = recipe.rank_by or next(iter(listed), _USUAL_SCORE)
        with quietly():
            chosen, *others = choose_metrics([self.metric], {}, defaults=(_USUAL_SCORE,))
        self._direction = chosen.plugin[0] == "reward" or chosen.metric.higher_is_better
        if others or self._direction is None:
            raise self._unfit()

    def rank(
        self,
        files: Mapping[str, Sequence[Path]],
        diverged: Sequence[str],
        options: Mapping[str, Any],
        *,
        split: str | None,
    ) -> Ranking:
        """`files` has each system's validation stories. `split` is another that the tables use."""
        ranked, by = [], self.metric
        with progress("Ranking", len(files)) as task, quietly():
            for name, paths in files.items():
                system, scores = (
                    self._recipe.systems[name],
                    [self._score(p, options) for p in paths],
                )
                by, value = scores[0][0], fmean(value for _, value in scores)
                runs = [path.parent for path in paths]
                ranked.append(
                    Ranked(
                        name=system.label,
                        system=name,
                        settings=system.swept,
                        value=value,
                        runs=runs,
                    )
                )
                task.advance()
        is_higher = (
            self._direction.get(by) if isinstance(self._direction, Mapping) else self._direction
        )
        if is_higher is None:
            raise self._unfit()
        ranked.sort(key=lambda row: row.value, reverse=is_higher)
        notes = [
            f"Each system has the settings that did best on validation, by {by}."
            if split
            else f"Ranked on validation by {by}. The best row was chosen on these very stories, "
            "which flatters it: report --split test."
        ]
        left_out = [self._recipe.systems[name].label for name in diverged]
        notes += [f"Left out, as training diverged: {name_some(left_out)}."] * bool(left_out)
        return Ranking(by=by, systems=ranked, diverged=left_out, notes=notes)

    def _score(self, path: Path, options: Mapping[str, Any]) -> tuple[str, float]:
        protocol = self._recipe.tables[0].protocol
        result = score(path, protocol=protocol, metrics=[self.metric], options=options)
        # Of a metric's several scores, the last is the one that papers report, as BLEU-4 is.
        name = self.metric if self.metric in result.scores else list(result.scores or [""])[-1]
        if (value := result.scores.get(name)) is None:
            reasons = [*result.failures.values(), *result.undefined.values()]
            raise StoryctlError(
                " ".join([f"{path} has no score for {self.metric}.", *reasons]),
                hint="Set another rank_by under [sweep], and repeat the command.",
            )
        return name, value

    def _unfit(self) -> StoryctlError:
        return StoryctlError(
            f"A sweep cannot be ranked by {self.metric}: it is not one score with a better end.",
            hint='Write, for example, rank_by = "cider" under [sweep].',
        )


def experiment(
    recipe: Recipe,
    workspace: Config,
    with_flags: Callable[[Config], Config],
    *,
    systems: Sequence[str] = (),
    seeds: Sequence[int] = (),
    split: str | None = None,
) -> Iterator[tuple[str, Comparison, Ranking | None]]:
    """Yield each table after its title. Runs are `runs/RECIPE-SYSTEM`, and resume as any do.

    A sweep is ranked on validation. Any other split sees only the best settings of each system.
    """
    shared = with_flags(recipe.shared_settings(workspace))

    def settings_of(name: str, without: Collection[str] = ()) -> Config:
        return with_flags(recipe.settings_of(name, workspace, without))

    configs = {name: settings_of(name) for name in recipe.with_parents(systems)}
    _check(recipe, configs)
    ranker = Ranker(recipe) if any(recipe.systems[name].swept for name in configs) else None
    seeds = seeds or recipe.seeds or [shared.options("train", TrainOptions).seed]

    def write(name: str, run: Path) -> Path:
        if ranker:
            return _validation_stories(configs[name], run, recipe.systems[name].searches)
        return _write(configs[name], run, split)

    files = _train_all(recipe, list(configs), settings_of, seeds, write)
    runs = [Run.open(paths[0].parent) for paths in files.values()]
    options = shared.over({"metric": _fitted_models(runs)}).section("metric")
    group, ranking = current_group(), None
    if ranker:
        if split and canonical_split(split) == runs[0].manifest.data.validation_split:
            split = None
        diverged = [name for name in configs if name not in files]
        ranking = group.broadcast(ranker.rank(files, diverged, options, split=split))
        files = {row.system: files[row.system] for row in ranking.systems}
    if ranker and split:
        best = {recipe.systems[name].family: name for name in reversed(files)}.values()
        files = {n: [_write(configs[n], file.parent, split) for file in files[n]] for n in best}
    for table in recipe.tables if group.is_main else ():
        names = [name for name in recipe.members(table.systems) if name in files]
        metrics = table.metrics
        if ranker and not split:
            names.sort(key=list(files).index)
            metrics = (*(metrics or ["default"]), ranker.metric)
        if rows := {recipe.systems[name].label: files[name] for name in names}:
            # A sweep's best system may have nothing but a control to be compared with.
            is_alone = bool(ranker) and sum(map(len, rows.values())) == 1
            result = compare(
                rows,
                protocol=table.protocol,
                metrics=metrics,
                controls=table.controls or ["fixed"] * is_alone,
                options=options,
            )
            yield table.title, result, ranking


def _check(recipe: Recipe, configs: Mapping[str, Config]) -> None:
    """Find a slip in the last system or in a table now, and not after the others have trained."""
    with quietly():
        for name, config in configs.items():
            for key in recipe.systems[name].swept:
                if config.source_of(key) is Source.COMMAND_LINE:
                    raise StoryctlError(
                        f"The recipe sweeps {key}, so the command line cannot set it.",
                        hint="Leave it out, or change its values in the recipe.",
                    )
            method = choose_method(config)
            # A warm start reads the features of the run that it starts from.
            if not recipe.systems[name].parent:
                stores_for(config, method, None)
        for table in recipe.tables:
            choose_metrics(table.metrics, {}, defaults=())
            chosen_controls(table.controls, None)
            if table.protocol:
                protocol_named(table.protocol)


def _train_all(
    recipe: Recipe,
    names: Sequence[str],
    settings_of: Callable[[str, Collection[str]], Config],
    seeds: Sequence[int],
    write: Callable[[str, Path], Path],
) -> _Files:
    """Settings of a sweep that diverge are left out, with the systems that start from them."""
    files: _Files = {name: [] for name in names}
    for seed in dict.fromkeys(seeds):
        for number, name in enumerate(names, start=1):
            system, path = recipe.systems[name], _run_path(recipe, name, seed)
            if system.parent and system.parent not in files:
                files.pop(name, None)
            if name not in files or any(file.parent == path for file in files[name]):
                continue
            note(f"System {system.label} ({number} of {len(names)}).")
            config = settings_of(name, () if _has_own_run(recipe, name, seed) else system.searches)
            places = {
                "train.run": path,
                "train.warm_start": system.parent and _run_path(recipe, system.parent, seed),
                "train.seed": _seed_of(recipe, name, seed),
            }
            try:
                files[name].append(write(name, run_training(config.with_flags(places)).run))
            except DivergedError as error:
                del files[name]
                if all(recipe.systems[other].family != system.family for other in files):
                    raise
                warn(f"{error.message} The sweep goes on without {system.label}.")
    return files


def _seed_of(recipe: Recipe, system: str, seed: int) -> int:
    """A system that names its own seed is trained once, whatever the experiment's seeds."""
    own = Config(recipe.systems[system].settings).section("train").get("seed", seed)
    return Config({"train": {"seed": own}}).options("train", TrainOptions).seed


def _run_path(recipe: Recipe, system: str, seed: int) -> Path:
    name = system if _has_own_run(recipe, system, seed) else recipe.systems[system].run_name
    return _folder(recipe, name, _seed_of(recipe, system, seed))


def _folder(recipe: Recipe, name: str, seed: int) -> Path:
    return RUNS_FOLDER / (f"{recipe.name}-{name}" + (f"-seed{seed}" if seed else ""))


def _has_own_run(recipe: Recipe, system: str, seed: int) -> bool:
    """Earlier releases trained a run for each search of a sweep."""
    return Run.exists(_folder(recipe, system, _seed_of(recipe, system, seed)))


def _validation_stories(config: Config, path: Path, searches: Mapping[str, Any]) -> Path:
    """Those that training wrote, unless the search is swept or chooses among samples."""
    run = Run.open(path)
    if searches or SELECTION_KEYS & config.section("search").keys():
        return _write(config, path, run.manifest.data.validation_split, folder_name("", searches))
    return run.predictions_file


def _write(config: Config, run: Path, split: str | None, mark: str = "") -> Path:
    features = config.options("train", TrainOptions).features
    opened = Run.open(run)
    inputs = dataset_inputs(config, split, opened)
    predictions = write_predictions(config, inputs, opened, stores=features or True)
    path = run / f"preds-{predictions.source['split']}{mark}.json"
    if current_group().is_main:
        predictions.write(path)
    return path


def _fitted_models(runs: Sequence[Run]) -> dict[str, Any]:
    """A reward's metric uses the model that the first run fitted, so every row has one judge."""
    models: dict[str, Any] = {}
    for run in runs:
        for name in run.manifest.rewards:
            folder = run.rewards_folder / name
            if folder.is_dir() and "model" in registry.load("reward", name).Options.model_fields:
                models.setdefault(name, {"model": str(folder)})
    return models
