"""A run's log, mirrored to TensorBoard and Weights & Biases through accelerate's trackers."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec

from accelerate.tracking import TensorBoardTracker, WandBTracker

from storyctl.errors import StoryctlError, first_line
from storyctl.processes import current_group
from storyctl.reporting import note, quietly
from storyctl.storage.runs import Event, Listener, Run, RunLog, measures_of, settings_of

_Send = Callable[[int, Event], None]
"""Passes on one event, given after its place in the log."""


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        if find_spec(name) is None:
            raise StoryctlError(
                f"Tracking with {name} needs its package.",
                hint=f"Run `pip install {name}`, or install storyctl with its extra [{name}].",
            )


@contextmanager
def tracking(names: Sequence[str], run: Run) -> Iterator[Listener]:
    """Yield a listener for the run's log.

    Trackers first get all that the log already holds. That waits for the first new event, because
    a stage that resumes begins by rewinding the log.
    """
    sent = 0

    def listen(event: Event | None) -> None:
        nonlocal sent
        with quietly():
            events = RunLog(run.log_file).events() if senders and not sent else [event]
        for each in filter(None, events):
            for send in senders:
                send(sent, each)
            sent += 1

    with ExitStack() as stack:
        starts: dict[str, Callable[[Run], AbstractContextManager[_Send]]] = {
            "tensorboard": _tensorboard,
            "wandb": _wandb,
        }
        own = dict.fromkeys(names) if current_group().is_main else ()
        senders = [stack.enter_context(starts[name](run)) for name in own]
        stack.callback(listen, None)
        yield listen


@contextmanager
def _tensorboard(run: Run) -> Iterator[_Send]:
    # The earlier files may hold steps that a crash has undone.
    shutil.rmtree(run.path / "tensorboard", ignore_errors=True)
    tracker = TensorBoardTracker("tensorboard", run.path)
    tracker.start()
    note(f"See the curves with: tensorboard --logdir {run.path.parent}")
    try:
        yield lambda _, event: tracker.log(_values(event), event["step"], walltime=event["time"])
    finally:
        tracker.finish()


@contextmanager
def _wandb(run: Run) -> Iterator[_Send]:
    import wandb

    manifest = run.manifest
    manifest.wandb_id = manifest.wandb_id or secrets.token_hex(8)
    run.save_manifest()
    tracker = WandBTracker(
        os.environ.get("WANDB_PROJECT", "storyctl"),
        id=manifest.wandb_id,
        resume="allow",
        name=run.path.name,
        group=manifest.system,
        dir=run.path,
        settings={"console": "off"},
    )
    try:
        tracker.start()
    except wandb.Error as error:
        raise StoryctlError(
            f"Weights & Biases did not start: {first_line(error)}",
            hint="Run `wandb login`, or set WANDB_MODE=offline.",
        ) from error

    def send(number: int, event: Event) -> None:
        if number >= already_there:
            tracker.log(_values(event) | {f"{event['stage']}/step": event["step"]}, step=number)

    try:
        already_there = tracker.run.step
        tracker.store_init_configuration(settings_of(run))
        for stage in manifest.stages:
            # W&B's own step may only rise, and each stage counts from zero.
            tracker.run.define_metric(f"{stage.name}/*", step_metric=f"{stage.name}/step")
        yield send
    finally:
        tracker.finish()


def _values(event: Event) -> dict[str, float]:
    values = measures_of(event)
    if event["event"] == "training":
        values["rate"] = event["rate"]
    return {f"{event['stage']}/{event['event']}/{name}": value for name, value in values.items()}
