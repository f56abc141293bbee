"""The one training loop. It runs a stage from its start, or from its last checkpoint."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import isfinite

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from storyctl.errors import StoryctlError, counted
from storyctl.nn.batch import Batch
from storyctl.nn.feed import Feed
from storyctl.records import Story
from storyctl.reporting import note, progress, warn
from storyctl.storage.run_log import RunLog
from storyctl.storage.runs import Ending, Run, StageRecord
from storyctl.training.checkpoints import (
    Checkpoint,
    load_checkpoint,
    read_checkpoint,
    save_checkpoint,
)
from storyctl.training.interrupts import deferring_interrupts
from storyctl.training.objective import Means, Objective
from storyctl.training.order import DataOrder
from storyctl.training.schedule import Schedule
from storyctl.training.settings import StageOptions, TrainOptions
from storyctl.training.stepper import Stepper

_MOST_STEPS_BETWEEN_VALIDATIONS = 5000
_STEPS_BETWEEN_LOG_LINES = 10


@dataclass(frozen=True, kw_only=True)
class Stage:
    """`metric` scores the decoder as it stands, where `options.select` is not the loss."""

    name: str
    objective: Objective
    options: StageOptions
    training: Sequence[Story]
    validation: Sequence[Story]
    metric: Callable[[], float] | None = None


class StageLoop:
    def __init__(
        self, stage: Stage, run: Run, feed: Feed, accelerator: Accelerator, options: TrainOptions
    ) -> None:
        self._stage, self._feed, self._accelerator = stage, feed, accelerator
        self._checkpoint_seconds = options.checkpoint_seconds
        self._last_file = run.checkpoint(stage.name, "last")
        self._best_file = run.checkpoint(stage.name, "best")
        self._log = RunLog(run.log_file)
        self._stepper = Stepper(accelerator, stage.objective, stage.options)
        self._order = DataOrder(stage.training, stage.options.batch_size, options.seed)
        epoch = self._order.steps_an_epoch
        self._interval = stage.options.validate_every or min(epoch, _MOST_STEPS_BETWEEN_VALIDATIONS)
        self._limit: int = stage.options.epochs * epoch
        self._limited_by: Ending = "epochs"
        if options.steps is not None and options.steps <= self._limit:
            self._limit, self._limited_by = options.steps, "steps"
        self._step = 0
        self._schedule = Schedule(rate=stage.options.rate)
        self._best: Checkpoint | None = None
        self._recent = Means()
        self._saved_at = time.monotonic()

    def run(self) -> StageRecord:
        """Train until a limit or until patience runs out, and leave the best weights loaded."""
        stage = self._stage
        note(
            f"Stage {stage.name}: {counted(self._order.steps_an_epoch, 'step')} an epoch in batches "
            f"of {self._order.batch_size}, at most {self._limit:,}; validation on "
            f"{stage.options.select} every {self._interval:,}, with a stop after "
            f"{stage.options.patience} that set no new best."
        )
        if self._last_file.exists():
            self._resume()
        else:
            self._save_last()
        ending = self._train()
        best = load_checkpoint(self._best_file, stage.objective.decoder)
        if self._step and not best.step:
            warn(
                "No validation beat step 0, so the run keeps its starting weights. "
                f"Try a lower {stage.name}.rate."
            )
        return StageRecord(
            name=stage.name,
            ending=ending,
            steps=self._step,
            measure=stage.options.select,
            best_step=best.step,
            best_value=best.value,
        )

    def _train(self) -> Ending:
        started, first_step = time.monotonic(), self._step
        with progress(f"Training ({self._stage.name})", self._limit, done=self._step) as task:
            while True:
                # The checkpoint of this step is on disk, so a crash in validation loses nothing.
                if self._validation_is_due():
                    self._validate()
                    if self._schedule.misses >= self._stage.options.patience:
                        return "patience"
                if self._step >= self._limit:
                    return self._limited_by
                status = self._take_step()
                task.advance(status=status)
                if self._step - first_step == _STEPS_BETWEEN_LOG_LINES:
                    self._note_pace((time.monotonic() - started) / _STEPS_BETWEEN_LOG_LINES)
                elif self._step - first_step == 1:
                    # The first step carries the first validation and every library's warm-up.
                    started = time.monotonic()

    def _take_step(self) -> str:
        with deferring_interrupts() as interrupted:
            stories = self._order.stories_at(self._step)
            set_seed(self._order.seed_at(self._step))
            batch = self._batch(stories)
            try:
                self._recent.add(self._stepper.step(batch, stories, self._schedule.rate))
            except FloatingPointError:
                raise self._diverged() from None
            self._step += 1
            means = self._recent.values()
            if self._step % _STEPS_BETWEEN_LOG_LINES == 0 or self._validation_is_due():
                self._log_event("training", means)
                self._recent = Means()
            is_stale = time.monotonic() - self._saved_at >= self._checkpoint_seconds
            if self._validation_is_due() or is_stale or interrupted.is_set():
                self._save_last()
        if interrupted.is_set():
            if read_checkpoint(self._last_file).step != self._step:
                self._save_last()
            note(f"Stopped and saved at step {self._step}. Repeat the command to resume.")
            raise KeyboardInterrupt
        return _describe(means)

    def _batch(self, stories: Sequence[Story]) -> Batch:
        streams = self._stage.objective.decoder.streams
        return self._feed.batch(stories, streams, self._accelerator.device)

    def _validation_is_due(self) -> bool:
        return self._step % self._interval == 0 or self._step >= self._limit

    def _validate(self) -> None:
        stage = self._stage
        values = self._validation_values()
        value = values[stage.options.select]
        if not isfinite(value):
            raise self._diverged()
        sign = 1 if stage.metric else -1
        best = self._best
        if best is None or best.value is None or sign * value > sign * best.value:
            self._best = best = Checkpoint(step=self._step, value=value)
            save_checkpoint(self._best_file, best, stage.objective.decoder)
        # A validation that only a limit caused must not steer a run that is later extended.
        if self._step % self._interval == 0:
            self._schedule.observe(sign * value, stage.options.decay)
        self._log_event("validation", values)
        verdict = "best so far" if best.step == self._step else f"best at step {best.step:,}"
        note(f"Step {self._step:,}: validation {_describe(values)} ({verdict}).")

    @torch.no_grad()
    def _validation_values(self) -> dict[str, float]:
        stage, size = self._stage, self._order.batch_size
        self._stepper.model.eval()
        means = Means()
        with progress("Validating", len(stage.validation)) as task:
            for start in range(0, len(stage.validation), size):
                stories = stage.validation[start : start + size]
                means.add(self._stepper.model(self._batch(stories), stories).tallies)
                task.advance(len(stories))
        return means.values() | ({stage.options.select: stage.metric()} if stage.metric else {})

    def _save_last(self) -> None:
        scaler = self._accelerator.scaler
        checkpoint = Checkpoint(
            step=self._step,
            schedule=self._schedule,
            loss_scaler=scaler.state_dict() if scaler else {},
            log_size=self._log.size,
        )
        save_checkpoint(self._last_file, checkpoint, self._stage.objective, self._stepper.optimizer)
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        last = load_checkpoint(self._last_file, self._stage.objective, self._stepper.optimizer)
        self._step, self._schedule = last.step, last.schedule or self._schedule
        if self._accelerator.scaler and last.loss_scaler:
            self._accelerator.scaler.load_state_dict(last.loss_scaler)
        self._best = read_checkpoint(self._best_file) if self._best_file.exists() else None
        self._log.rewind(last.log_size)
        note(f"Resuming from step {self._step}.")

    def _log_event(self, event: str, values: dict[str, float]) -> None:
        self._log.add(
            event=event,
            stage=self._stage.name,
            step=self._step,
            epoch=round(self._step / self._order.steps_an_epoch, 3),
            rate=self._schedule.rate,
            time=round(time.time(), 1),
            **values,
        )

    def _note_pace(self, seconds: float) -> None:
        epoch, rest = (
            timedelta(seconds=round(seconds * steps))
            for steps in (self._order.steps_an_epoch, self._limit - self._step)
        )
        note(f"Expected time: {epoch} an epoch, and up to {rest} more unless it stops early.")

    def _diverged(self) -> StoryctlError:
        return StoryctlError(
            f"Training diverged at step {self._step}: its numbers are no longer finite.",
            hint=f"The best weights so far are kept. Train with a lower {self._stage.name}.rate.",
        )


def _describe(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in values.items())
