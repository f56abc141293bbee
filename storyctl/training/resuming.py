"""How far an earlier run has come, and whether its checkpoints let it go on."""

from storyctl.errors import StoryctlError
from storyctl.storage.runs import Run, RunManifest, StageRecord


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
