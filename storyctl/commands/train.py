"""The `storyctl train` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import (
    AsJson,
    Assignments,
    ConfigFile,
    Data,
    FeatureFolder,
    Steps,
    Trackers,
    TrustRemoteCode,
)
from storyctl.errors import counted
from storyctl.output.console import plain, show, show_json
from storyctl.output.stories import show_stories

if TYPE_CHECKING:
    from storyctl.storage.runs import StageRecord
    from storyctl.training.train import Training

_ENDINGS = {
    "steps": "the step limit",
    "epochs": "the epoch limit",
    "patience": "an early stop",
    "collapse": "a collapse",
}


def train(
    data: Data = None,
    decoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A decoder plugin. Default: manager-worker")
    ] = None,
    fusion: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="How regions are pooled, such as late-attention or max."),
    ] = None,
    rewards: Annotated[
        list[str] | None,
        typer.Option(
            "--reward",
            metavar="NAME",
            help="Go on to reinforcement learning with this reward, or NAME=WEIGHT. "
            "Repeat it for a mix. `none` turns off a decoder's own.",
        ),
    ] = None,
    objective: Annotated[
        str | None, typer.Option(metavar="NAME", help="An objective plugin, such as grpo or dpo.")
    ] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Chosen and rejected stories, for --objective dpo."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="HUB_NAME", help="The pretrained model of `narrator`, `vlm` or `prefix-lm`."
        ),
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    features: FeatureFolder = None,
    run: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder. Default: one under runs/"),
    ] = None,
    warm_start: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's weights.")
    ] = None,
    steps: Steps = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0")] = None,
    track: Trackers = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train a decoder on stored features. Repeat the command to resume it."""
    from storyctl.commands.train_job import train as train_run

    result = train_run(
        data=data,
        decoder=decoder,
        fusion=fusion,
        reward=rewards,
        objective=objective,
        pairs=pairs,
        model=model,
        trust_remote_code=trust_remote_code,
        features=features,
        run=run,
        from_=warm_start,
        steps=steps,
        seed=seed,
        track=track,
        config=config,
        set=assignments,
    )
    if not as_json:
        _show_result(result)
        return
    show_json(
        {
            "run": result.run,
            "was_finished": result.was_finished,
            "stages": [stage.model_dump() for stage in result.stages],
            "predictions": result.predictions_file,
        }
    )


def stage_line(stage: "StageRecord") -> str:
    if stage.ending is None:
        return f"{stage.name}: not finished."
    return (
        f"{stage.name}: {counted(stage.steps, 'step')}, ended by {_ENDINGS[stage.ending]}. "
        f"Best validation {stage.measure}: {stage.best_value:.3f}, at step {stage.best_step:,}."
    )


def _show_result(result: "Training") -> None:
    if result.was_finished:
        show(plain(f"{result.run} is already finished; there is nothing to train."))
    else:
        show_stories(result.predictions.stories[:1])
        show("")
    for stage in result.stages:
        show(plain(f"{result.run}, {stage_line(stage)}"))
    show(plain(f"Score the validation stories with: storyctl score {result.predictions_file}"))
