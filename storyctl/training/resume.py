"""Which run a command means, and where that run goes on.

A run is found by comparing settings. A hash only names a new folder or a new system, so options
can be added, moved or dropped without losing any run.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from storyctl.config import Config, flattened
from storyctl.errors import StoryctlError, name_some
from storyctl.reporting import note, quietly, warn
from storyctl.search.settings import SearchOptions
from storyctl.storage.runs import RUNS_FOLDER, Inputs, Run, RunManifest, StageRecord
from storyctl.training.method import decoder_name
from storyctl.training.plan import TrainPlan, digest, plan_training
from storyctl.training.settings import TrainOptions
from storyctl.workspace import resolve

_PHOTOS, _NOTES = "the photos", "the stories' notes or tones"
# These only decide how much memory the same work takes, so a run that ran out may change them.
_FOR_MEMORY = frozenset({"mle.accumulate", "rl.accumulate", "search.batch_size"})
_OUR_NAME = re.compile(r".+-[0-9a-f]{8}")


def plan_for(config: Config) -> TrainPlan:
    """The plan that a command means. A system that an earlier release began keeps its defaults."""
    paper = config.over({"train": {"defaults": "paper"}})
    if not _means_earlier_system(paper):
        return plan_training(config, finds_run)
    if "defaults" not in config.section("train"):
        note(
            "An earlier release began this system, so it keeps that release's defaults. For "
            "today's, which work better, add --set train.defaults=tuned and any new --run."
        )
    plan = plan_training(paper, finds_run)
    plan.manifest.has_earlier_defaults = True
    return plan


def _means_earlier_system(paper: Config) -> bool:
    """Whether these settings find a run with earlier defaults, or are another seed of one."""
    options = paper.options("train", TrainOptions)
    if options.defaults != "paper":
        return False
    if options.run and Run.exists(options.run):
        return Run.open(options.run).manifest.has_earlier_defaults
    name = decoder_name(paper, Run.open(options.warm_start) if options.warm_start else None)
    runs = [run for run in Run.all_in(RUNS_FOLDER)[0] if run.manifest.has_earlier_defaults]
    # Only the defaults of decoders that read features have changed.
    if runs := [r for r in runs if r.manifest.decoder == name and r.manifest.encoder.streams]:
        with quietly(), suppress(StoryctlError):
            plan = plan_training(paper, finds_run)
            found = None if options.run else _find_run(plan)
            seeds = (run for run in runs if run.manifest.seed != options.seed)
            return bool(found and found.manifest.has_earlier_defaults) or any(
                not _is_other_system(run, plan) and not _conflicts(run, plan) for run in seeds
            )
    return False


def run_for(plan: TrainPlan) -> Run:
    """The run as the plan wants it, in its folder and with its system id. Nothing is written."""
    path = _folder_for(plan)
    data = plan.manifest.data.seen_from(path)
    update = {"system": _system_id(plan, path), "data": data}
    return Run(path, plan.manifest.model_copy(update=update))


def _folder_for(plan: TrainPlan) -> Path:
    """The folder that the user named, or that of a run with these settings, or else a new one."""
    if plan.options.run:
        return plan.options.run
    if found := _find_run(plan):
        return found.path
    wanted = plan.manifest
    for run in Run.all_in(RUNS_FOLDER)[0]:
        if not _differences(run, plan).keys() - _FOR_MEMORY and (edits := _conflicts(run, plan)):
            note(f"This is a new run, for a change in {name_some(edits)} since {run.path}.")
            break
    mark = digest([_changed_settings(plan), wanted.seed, wanted.inputs.model_dump()])
    return resolve(RUNS_FOLDER) / f"{plan.name}-{mark[:8]}"


def finds_run(plan: TrainPlan) -> bool:
    """Whether the run that the command means was begun on this plan's stories."""
    if named := plan.options.run:
        return Run.exists(named) and "data" not in _differences(Run.open(named), plan)
    return _find_run(plan) is not None


def _find_run(plan: TrainPlan) -> Run | None:
    """The run that this plan would resume, or find finished.

    A run under a name of the user's is trained further only when `--run` names it.
    """
    runs = Run.all_in(RUNS_FOLDER)[0]
    runs = [run for run in runs if _has_our_name(run) or is_finished(run, plan.manifest)]

    def distance(run: Run) -> tuple[int, bool]:
        edits = _changes(run.manifest.inputs, plan.manifest.inputs)
        return len(_differences(run, plan)) + len(edits), not _has_our_name(run)

    same = (run for run in runs if _differences(run, plan).keys() <= _FOR_MEMORY)
    return min((run for run in same if not _conflicts(run, plan)), key=distance, default=None)


def _system_id(plan: TrainPlan, path: Path) -> str:
    """The id that runs share when they differ only in seed. A run at `path` keeps its own."""
    wanted = plan.manifest
    folders = dict.fromkeys([path.parent, resolve(RUNS_FOLDER)])
    runs = [run for folder in folders for run in Run.all_in(folder)[0]]
    # Warm starts from several seeds of one system are themselves one system.
    origin = plan.parent and plan.parent.manifest.system

    for run in sorted(runs, key=lambda run: run.path != path):
        if _is_other_system(run, plan) or _conflicts(run, plan) or not _ends_alike(run, wanted):
            continue
        has_same_start = "train.from" not in _differences(run, plan)
        if has_same_start or ((parent := run.parent()) and parent.manifest.system == origin):
            return run.manifest.system
    settings = _changed_settings(plan) | {"train.from": origin}
    limits, search = wanted.limits, plan.search.model_dump(mode="json", exclude_defaults=True)
    system = f"{plan.name}-{digest([settings, limits, search, wanted.inputs.model_dump()])[:6]}"
    # A plugin's default may have changed since another system took this name.
    if any(run.manifest.system == system and _is_other_system(run, plan) for run in runs):
        return f"{plan.name}-{digest([system, plan.settings()])[:6]}"
    return system


def _is_other_system(run: Run, plan: TrainPlan) -> bool:
    return bool(_differences(run, plan).keys() - _FOR_MEMORY - {"train.seed", "train.from"})


def refuse_other_settings(run: Run, plan: TrainPlan) -> None:
    """A run is resumed only by the settings and inputs that began it."""
    changes = [
        "the stories" if key == "data" else f"{key} ({old}, now {new})"
        for key, (old, new) in _differences(run, plan).items()
        if key not in _FOR_MEMORY
    ]
    way_out = f"or name a new --run (with --from {run.path} to start from its weights)."
    if changes:
        raise StoryctlError(
            f"{run.path} was begun with other settings: {name_some(changes)}.",
            hint=f"Repeat them to resume it, {way_out}",
        )
    if changes := _conflicts(run, plan):
        raise StoryctlError(
            f"There has been a change in {name_some(changes)} since {run.path} was trained.",
            hint=f"Undo it, move that run away, {way_out}",
        )
    if changes := _changes(run.manifest.inputs, plan.manifest.inputs):
        warn(
            f"{run.path} goes on after a change in {name_some(changes)}. If that alters what it "
            "learns, start again with a new --run."
        )
    _warn_of_unrecorded_inputs(run, plan)


def is_finished(run: Run, wanted: RunManifest) -> bool:
    return run.manifest.finished and _ends_alike(run, wanted) and run.predictions_file.is_file()


def finished_stages(run: Run, wanted: RunManifest) -> int:
    """How many of the first stages are not to be trained again.

    A run that could only go on by training over its earlier work is refused.
    """
    stages = run.manifest.stages
    begun = [n for n, stage in enumerate(stages) if stage.steps or _has_checkpoint(run, stage)]
    # Once a stage has begun, other limits cannot reopen the one that it started from.
    number = max(begun, default=0)
    stage = stages[number]
    last, best = (run.checkpoint(stage.name, which) for which in ("last", "best"))
    if not begun or last.exists():
        return number
    if not best.exists():
        raise StoryctlError(
            f"{run.path} has lost the checkpoints of its {stage.name} stage.",
            hint="Restore them, or train again in a new folder with --run.",
        )
    keys = ("steps", f"{stage.name}.steps", f"{stage.name}.epochs")
    has_same_limits = all(run.manifest.limits.get(key) == wanted.limits.get(key) for key in keys)
    if stage.ending in ("patience", "collapse") or (stage.ending and has_same_limits):
        return number + 1
    raise StoryctlError(
        f"{run.path} cannot go on without {last}. Its best weights are left as they are.",
        hint=f"Restore that file, or start from those weights with --from {run.path} and a new "
        "--run.",
    )


def carried_over(old: RunManifest, wanted: RunManifest, finished: int) -> RunManifest:
    """The wanted manifest, with the earlier one's progress. A stage that reopens has no ending."""
    reopened = [stage.model_copy(update={"ending": None}) for stage in old.stages[finished:]]
    kept = {
        "stages": old.stages[:finished] + reopened,
        "rewards": old.rewards,
        "wandb_id": old.wandb_id,
    }
    return wanted.model_copy(update=kept)


def _changed_settings(plan: TrainPlan) -> dict[str, Any]:
    """The plan's settings under their dotted names, without the options at their defaults."""
    changed = plan.settings(only_changed=True)
    return dict(flattened(plan.manifest.settings | changed))


def _differences(run: Run, plan: TrainPlan) -> dict[str, tuple[Any, Any]]:
    """The settings in which they differ. An option that the run lacks had its default."""
    old, new = (
        dict(flattened(manifest.settings)) | {"train.seed": manifest.seed}
        for manifest in (run.manifest, plan.manifest)
    )
    # Where the stages differ, that says enough about their settings.
    is_alike = old.get("stages") == new["stages"]
    keys = [*old, *_changed_settings(plan)] if is_alike else ["stages", *(old.keys() & new.keys())]
    return {
        key: (old.get(key, "unset"), new.get(key, "unset"))
        for key in keys
        if old.get(key) != new.get(key)
    }


def _ends_alike(run: Run, wanted: RunManifest) -> bool:
    """Other limits may let a run go on, and another search writes other stories."""
    search = SearchOptions().model_dump(mode="json") | run.manifest.search
    return (run.manifest.limits, search) == (wanted.limits, wanted.search)


def _changes(old: Inputs, new: Inputs) -> list[str]:
    """The inputs that both have recorded, and that differ."""
    pairs = {_PHOTOS: (old.photos, new.photos), _NOTES: (old.notes, new.notes)}
    for name, code in old.plugins.items():
        pairs[f"the file of the {name}"] = (code, new.plugins.get(name))
    return [name for name, pair in pairs.items() if None not in pair and pair[0] != pair[1]]


def _conflicts(run: Run, plan: TrainPlan) -> list[str]:
    """The changes that make it another run. An edit that mends a crash must not lose the work."""
    changes = _changes(run.manifest.inputs, plan.manifest.inputs)
    return [change for change in changes if run.manifest.finished or change in (_PHOTOS, _NOTES)]


def _warn_of_unrecorded_inputs(run: Run, plan: TrainPlan) -> None:
    inputs, store = run.manifest.inputs, plan.store
    advice = "If in doubt, name a new --run."
    if inputs.notes is None and any(story.about or story.tone for story in plan.training):
        warn(f"{run.path} is from a release that did not record stories' notes or tones. {advice}")
    if inputs.photos is None and store and not store.encoder.reads_descriptions:
        photos = dict.fromkeys(photo for story in plan.training for photo in story.photos)
        if replaced := [photo.id for photo in photos if store.versions_of(photo) > 1]:
            warn(
                f"Several files were extracted as {name_some(replaced)}, and {run.path} is from a "
                f"release that did not record which it used. {advice}"
            )


def _has_our_name(run: Run) -> bool:
    return bool(_OUR_NAME.fullmatch(run.path.name))


def _has_checkpoint(run: Run, stage: StageRecord) -> bool:
    return any(run.checkpoint(stage.name, which).exists() for which in ("last", "best"))
