"""The `train` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from storyctl.commands import flags
from storyctl.commands.flags import Setting, command
from storyctl.errors import counted
from storyctl.output.console import plain, show, show_json, show_stories

if TYPE_CHECKING:
    from storyctl.config import Config
    from storyctl.storage.runs import StageRecord
    from storyctl.training.train import Training

_SETTINGS = (
    *("data", "encoder", "fusion", "decoder", "describer", "train"),
    *("mle", "rl", "reward", "search", "metric"),
)
_ENDINGS = {
    "steps": "the step limit",
    "epochs": "the epoch limit",
    "patience": "an early stop",
    "collapse": "a collapse",
}


def stage_line(stage: "StageRecord") -> str:
    if stage.ending is None:
        return f"{stage.name}: not finished."
    return (
        f"{stage.name}: {counted(stage.steps, 'step')}, ended by {_ENDINGS[stage.ending]}. "
        f"Best validation {stage.measure}: {stage.best_value:.3f}, at step {stage.best_step:,}."
    )


def _show(result: "Training", *, as_json: flags.AsJson = False) -> None:
    if as_json:
        show_json(
            {
                "run": result.run,
                "was_finished": result.was_finished,
                "stages": [stage.model_dump() for stage in result.stages],
                "predictions": result.predictions_file,
            }
        )
        return
    if result.was_finished:
        show(plain(f"{result.run} is already finished; there is nothing to train."))
    else:
        show_stories(result.predictions.stories[:1])
        show("")
    for stage in result.stages:
        show(plain(f"{result.run}, {stage_line(stage)}"))
    show(plain(f"Score the validation stories with: storyctl score {result.predictions_file}"))


@command(_show, reads=_SETTINGS)
def train(
    *,
    data: flags.Data = None,
    decoder: Annotated[
        str | None, Setting("decoder.name", "NAME", "A decoder plugin. Default: manager-worker")
    ] = None,
    fusion: Annotated[
        str | None,
        Setting("fusion.name", "NAME", "How regions are pooled, such as late-attention or max."),
    ] = None,
    reward: Annotated[
        list[str] | None,
        Setting(
            "rl.rewards",
            "NAME",
            "Go on to reinforcement learning with this reward, or NAME=WEIGHT. "
            "Repeat it for a mix. `none` turns off a decoder's own.",
        ),
    ] = None,
    objective: Annotated[
        str | None, Setting("train.objective", "NAME", "An objective plugin, such as grpo or dpo.")
    ] = None,
    pairs: Annotated[
        Path | None,
        Setting("rl.pairs", "FILE", "Chosen and rejected stories, for --objective dpo."),
    ] = None,
    model: Annotated[
        str | None,
        Setting(
            "decoder.model", "HUB_NAME", "The pretrained model of `narrator`, `vlm` or `prefix-lm`."
        ),
    ] = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    features: flags.FeatureFolder = None,
    from_: Annotated[
        Path | None,
        Setting("train.warm_start", "RUN", "Start from this run's weights.", flag="--from"),
    ] = None,
    steps: flags.Steps = None,
    limit: flags.Limit = None,
    seed: Annotated[int | None, Setting("train.seed", "N", "Default: 0")] = None,
    run: Annotated[
        Path | None, Setting("train.run", "DIR", "The run's folder. Default: one under runs/")
    ] = None,
    track: flags.Trackers = None,
    settings: "Config",
) -> "Training":
    """Train a decoder on stored features. Repeat the command to resume it."""
    # A slip in the settings is reported before torch takes its seconds to load.
    from storyctl.training.train import run_training

    return run_training(settings)
