"""Which run a command means, and where that run goes on."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.config import flattened
from storyctl.errors import StoryctlError, name_some
from storyctl.features.loader import FeatureLoader
from storyctl.records import Story
from storyctl.reporting import note, warn
from storyctl.storage.runs import RUNS_FOLDER, Inputs, Run, RunManifest, StageRecord
from storyctl.training.method import TrainingSetup

_PHOTOS = "the photos"
# These only decide how much memory the same work takes, so a run that ran out may change them.
_FOR_MEMORY = frozenset({"mle.accumulate", "rl.accumulate", "search.batch_size"})


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def inputs_of(setup: TrainingSetup, stories: Sequence[Story], loader: FeatureLoader) -> Inputs:
    photos = dict.fromkeys(photo for story in stories for photo in story.photos)
    stamps = [stamp and (stamp.size, stamp.digest) for stamp in map(loader.stamp, photos)]
    codes = {f"{kind} {name}": registry.source_digest(kind, name) for kind, name in _plugins(setup)}
    return Inputs(
        photos=digest(stamps) if any(stamps) else None,
        plugins={plugin: code for plugin, code in codes.items() if code},
    )


def default_path(name: str, settings: Mapping[str, Any], seed: int, inputs: Inputs) -> Path:
    """The settings alone name the folder, as they always have, until other inputs have taken it."""
    first, own = (
        RUNS_FOLDER / f"{name}-{digest([settings, seed, *more])[:8]}"
        for more in ([], [inputs.model_dump()])
    )
    if Run.exists(own):
        return own
    if Run.exists(first) and (changes := _barring(Run.open(first).manifest, inputs)):
        note(f"This is a new run, for a change in {name_some(changes)} since {first}.")
        return own
    return first


def system_id(
    name: str,
    settings: dict[str, Any],
    others: list[Any],
    parent: Run | None,
    inputs: Inputs,
    *,
    beside: Path,
) -> str:
    """The id that runs share when they differ only in seed.

    The settings alone decide it, unless a run in `runs/` or `beside` this one has it already and
    was trained on other inputs.
    """
    # Warm starts from several seeds of one system are themselves one system.
    train = settings["train"] | {"from": parent.manifest.system if parent else None}
    first = f"{name}-{digest([settings | {'train': train}, others])[:6]}"
    known = (run for folder in {RUNS_FOLDER, beside.parent} for run in Run.all_in(folder)[0])
    namesakes = (run for run in known if run.manifest.system == first)
    if any(_barring(run.manifest, inputs) for run in namesakes):
        return f"{name}-{digest([first, inputs.model_dump()])[:6]}"
    return first


def refuse_other_run(run: Run, wanted: RunManifest, chosen: Mapping[str, Any]) -> None:
    """A run is resumed only by the settings and inputs that began it.

    `chosen` holds those of the wanted settings that are not at their defaults.
    """
    old, new = (
        dict(flattened(manifest.settings)) | {"train.seed": manifest.seed}
        for manifest in (run.manifest, wanted)
    )
    keys = [key for key in old if key in new]
    if old["stages"] == new["stages"]:
        # An option that was added since is not stored while it has its default.
        keys = list(dict.fromkeys([*old, *dict(flattened(chosen))]))
    changes = [
        "the stories"
        if key == "data"
        else f"{key} ({old.get(key, 'unset')}, now {new.get(key, 'unset')})"
        for key in keys
        if old.get(key) != new.get(key) and key not in _FOR_MEMORY
    ]
    way_out = f"or name a new --run (with --from {run.path} to start from its weights)."
    if changes:
        raise StoryctlError(
            f"{run.path} was begun with other settings: {name_some(changes)}.",
            hint=f"Repeat them to resume it, {way_out}",
        )
    if changes := _barring(run.manifest, wanted.inputs):
        raise StoryctlError(
            f"There has been a change in {name_some(changes)} since {run.path} was trained.",
            hint=f"Undo it, move that run away, {way_out}",
        )
    if changes := _changes(run.manifest.inputs, wanted.inputs):
        warn(
            f"{run.path} goes on after a change in {name_some(changes)}. If that alters what it "
            "learns, start again with a new --run."
        )


def _plugins(setup: TrainingSetup) -> Iterator[tuple[str, str]]:
    """The kind and name of each plugin that shapes the weights."""
    yield "decoder", setup.decoder.name
    if setup.decoder.fusion:
        yield "fusion", setup.decoder.fusion.name
    for stage in setup.stages.values():
        yield from (("objective", stage.name), ("metric", stage.options.select))
        # A combined reward is not among the terms.
        yield from (("reward", typed.partition("=")[0]) for typed in stage.typed_rewards)
    yield from (("reward", term.name) for term in setup.terms)


def _changes(old: Inputs | None, new: Inputs | None) -> list[str]:
    if old is None or new is None:
        return []
    edited = [name for name, code in old.plugins.items() if new.plugins.get(name, code) != code]
    is_replaced = None not in (old.photos, new.photos) and old.photos != new.photos
    return [_PHOTOS] * is_replaced + [f"the file of the {name}" for name in edited]


def _barring(earlier: RunManifest, inputs: Inputs | None) -> list[str]:
    """The changes that make it another run. An edit that mends a crash must not lose the work."""
    return [c for c in _changes(earlier.inputs, inputs) if earlier.finished or c == _PHOTOS]


def is_finished(run: Run, wanted: RunManifest) -> bool:
    """Other limits may let a run go on, and another search writes other stories."""
    old = run.manifest
    is_same = (old.limits, old.search) == (wanted.limits, wanted.search)
    return old.finished and is_same and run.predictions_file.is_file()


def stages_over(run: Run, wanted: RunManifest) -> int:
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


def carried_over(old: RunManifest, wanted: RunManifest, over: int) -> RunManifest:
    """The wanted manifest, with the earlier one's progress. A stage that reopens has no ending."""
    reopened = [stage.model_copy(update={"ending": None}) for stage in old.stages[over:]]
    kept = {
        "stages": old.stages[:over] + reopened,
        "rewards": old.rewards,
        "wandb_id": old.wandb_id,
    }
    return wanted.model_copy(update=kept)


def _has_checkpoint(run: Run, stage: StageRecord) -> bool:
    return any(run.checkpoint(stage.name, which).exists() for which in ("last", "best"))
