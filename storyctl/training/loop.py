"""The one training loop. It runs a stage from its start, or from its last checkpoint."""

import time
from collections.abc import Sequence
from datetime import timedelta
from math import isfinite
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

from storyctl.errors import StoryctlError, counted
from storyctl.models.checkpoints import (
    Checkpoint,
    load_checkpoint,
    read_checkpoint,
    save_checkpoint,
)
from storyctl.processes import current_group, main_only
from storyctl.reporting import note, progress, warn
from storyctl.storage.run_log import Listener, RunLog
from storyctl.storage.runs import Ending, StageRecord, TrainingFolder
from storyctl.training.data_order import DataOrder
from storyctl.training.interrupts import deferring_interrupts
from storyctl.training.loss import Means
from storyctl.training.optimizer_step import OptimizerStep, Part, broadcast_weights
from storyctl.training.schedule import Schedule
from storyctl.training.settings import TrainOptions
from storyctl.training.stage import Assessment, Stage, Values

_MOST_STEPS_BETWEEN_VALIDATIONS = 5000
_STEPS_BETWEEN_LOG_LINES = 10
_MOST_COLLAPSES = 2


class DivergedError(StoryctlError):
    """The error for a stage whose numbers are no longer finite."""


class StageLoop:
    """The loop of one stage: steps, validations, checkpoints and the log."""

    def __init__(
        self,
        stage: Stage,
        folder: TrainingFolder,
        accelerator: Accelerator,
        options: TrainOptions,
        listener: Listener | None = None,
    ) -> None:
        self._stage, self._accelerator, self._group = stage, accelerator, current_group()
        self._checkpoint_seconds = options.checkpoint_seconds
        self._last_file = folder.checkpoint(stage.name, "last")
        self._best_file = folder.checkpoint(stage.name, "best")
        self._log = RunLog(folder.log_file, listener)
        self._optimizer_step = OptimizerStep(accelerator, stage.objective, stage.options)
        self._order = DataOrder(stage.training, stage.options, options.seed)
        epoch = self._order.steps_an_epoch
        self._interval = stage.options.validate_every or min(epoch, _MOST_STEPS_BETWEEN_VALIDATIONS)
        self._limit: int = stage.options.epochs * epoch
        self._limited_by: Ending = "epochs"
        for steps in (stage.options.steps, options.steps):
            if steps is not None and steps <= self._limit:
                self._limit, self._limited_by = steps, "steps"
        self._step = 0
        self._schedule = Schedule(rate=stage.options.rate)
        self._best: Checkpoint | None = None
        self._recent = Means()
        self._saved_at = time.monotonic()

    def run(self) -> StageRecord:
        """Train until a limit or until patience runs out, and leave the best weights loaded."""
        stage = self._stage
        note(
            f"Stage {stage.name}: {counted(self._order.steps_an_epoch, 'step')} an epoch in "
            f"batches of {self._order.batch_size}, at most {self._limit:,}; validation on "
            f"{stage.options.select} every {self._interval:,}, with a stop after "
            f"{stage.options.patience} that set no new best."
        )
        if self._group.broadcast(self._last_file.exists()):
            self._resume()
        else:
            self._log.rewind(self._log.size)
            self._save_last()
        ending = self._train()
        best = self._return_to_best()
        if self._step and not best.step:
            warn(
                f"No validation beat step 0, so the {stage.name} stage keeps its starting weights. "
                f"Try a lower {stage.rate_setting}."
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
                    if self._schedule.collapses >= _MOST_COLLAPSES:
                        return "collapse"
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
            stage, items = self._stage, self._order.items_at(self._step)
            set_seed(self._order.seed_at(self._step))
            stage.objective.begin_step(self._step, self._step / self._order.steps_an_epoch)
            if not self._group.is_main:
                # What the objective drew above is common to all, and dropout is each one's own.
                set_seed(self._order.seed_at(self._step, self._group.rank))
            parts = self._parts(self._group.share(items))
            try:
                self._recent.add(self._optimizer_step.step(parts, self._rate()))
            except FloatingPointError:
                raise self._diverged() from None
            self._step += 1
            means = self._recent.values()
            if self._step % _STEPS_BETWEEN_LOG_LINES == 0 or self._validation_is_due():
                self._log_event("training", means)
                self._recent = Means()
            is_stale = time.monotonic() - self._saved_at >= self._checkpoint_seconds
            must_stop = any(self._group.gather(interrupted.is_set()))
            saves = self._validation_is_due() or is_stale or must_stop
            if saves:
                self._save_last()
            if must_stop:
                # A launcher ends the main process as soon as any other process has left.
                self._group.wait()
        if must_stop or interrupted.is_set():
            if not saves:
                self._save_last()
            note(f"Stopped and saved at step {self._step}. Repeat the command to resume.")
            raise KeyboardInterrupt
        return _describe(means)

    def _parts(self, items: Sequence[Any]) -> list[Part]:
        count = min(self._stage.options.accumulate, len(items))
        return [(self._stage.load(items[n::count]), items[n::count]) for n in range(count)]

    def _rate(self) -> float:
        return self._schedule.rate_at(self._step, self._limit, self._stage.options)

    def _validation_is_due(self) -> bool:
        return self._step % self._interval == 0 or self._step >= self._limit

    def _validate(self) -> None:
        stage, schedule = self._stage, self._schedule
        values, stories = self._validation_values()
        if (value := values.get(stage.options.select)) is None:
            raise StoryctlError(
                f"The objective of the {stage.name} stage reports no {stage.options.select}.",
                hint=f"Set {stage.name}.select to a metric, or report this to its author.",
            )
        if not isfinite(value):
            raise self._diverged()
        schedule.first_values = schedule.first_values or dict(values)
        signs = stage.signs_of_collapse(schedule.first_values, values)
        sign = -1 if stage.options.select == "loss" else 1
        best = self._best
        is_better = best is None or best.value is None or sign * value > sign * best.value
        if best is None or ((is_better or stage.options.keep == "last") and not signs):
            self._best = best = Checkpoint(step=self._step, value=value)
            if self._group.is_main:
                save_checkpoint(self._best_file, best, stage.objective.model)
        extras = {"stories": stories, "collapse": signs}
        self._log_event("validation", values, **{k: v for k, v in extras.items() if v})
        kept = "best so far" if stage.options.keep == "best" else "kept"
        verdict = kept if best.step == self._step else f"best at step {best.step:,}"
        note(f"Step {self._step:,}: validation {_describe(values)} ({verdict}).")
        for story in stories[:1]:
            note(f"  {story}")
        if signs:
            warn(
                f"Collapse: {'; '.join(signs)}. These weights are not kept. "
                f"Try a lower {stage.rate_setting}, or a higher {stage.name}.mle_weight."
            )
        # A validation that only a limit caused must not steer a run that is later extended.
        is_regular = self._step % self._interval == 0
        if is_regular and schedule.observe(sign * value, stage.options, is_sound=not signs):
            self._return_to_best()

    def _return_to_best(self) -> Checkpoint:
        # Another machine may still see an older file.
        model, group = self._stage.objective.model, self._group
        best = load_checkpoint(self._best_file, model) if group.is_main else Checkpoint(step=0)
        broadcast_weights(model)
        return group.broadcast(best)

    @torch.no_grad()
    def _validation_values(self) -> Assessment:
        stage, size = self._stage, self._order.batch_size
        stage.objective.eval()
        means = Means()
        chosen = (not self._step and stage.first_validation) or stage.validation
        batches = self._group.share_batches(chosen, size)
        with progress("Validating", sum(map(len, batches))) as task:
            for items in batches:
                for part in self._parts(items):
                    means.add(self._optimizer_step.measure(part))
                task.advance(len(items))
        values, stories = stage.assess()
        return self._group.broadcast(Assessment({**means.pooled().values(), **values}, stories))

    @main_only
    def _save_last(self) -> None:
        scaler = self._accelerator.scaler
        checkpoint = Checkpoint(
            step=self._step,
            schedule=self._schedule.model_dump(),
            loss_scaler=scaler.state_dict() if scaler else {},
            log_size=self._log.size,
        )
        save_checkpoint(
            self._last_file, checkpoint, self._stage.objective, self._optimizer_step.optimizer
        )
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        last = load_checkpoint(
            self._last_file, self._stage.objective, self._optimizer_step.optimizer
        )
        self._step = last.step
        if last.schedule:
            self._schedule = Schedule.model_validate(last.schedule)
        if self._accelerator.scaler and last.loss_scaler:
            self._accelerator.scaler.load_state_dict(last.loss_scaler)
        self._best = read_checkpoint(self._best_file) if self._best_file.exists() else None
        if self._step and self._best is None:
            warn(f"{self._best_file} is gone, so the best weights are chosen from here on.")
        self._group.require_same(self._step, "the last checkpoint")
        self._log.rewind(last.log_size)
        note(f"Resuming from step {self._step}.")

    def _log_event(self, event: str, values: Values, **extras: Any) -> None:
        self._log.add(
            event=event,
            stage=self._stage.name,
            step=self._step,
            epoch=round(self._step / self._order.steps_an_epoch, 3),
            rate=self._rate(),
            time=round(time.time(), 1),
            **values,
            **extras,
        )

    def _note_pace(self, seconds: float) -> None:
        epoch, rest = (
            timedelta(seconds=round(seconds * steps))
            for steps in (self._order.steps_an_epoch, self._limit - self._step)
        )
        note(f"Expected time: {epoch} an epoch, and up to {rest} more unless it stops early.")

    def _diverged(self) -> DivergedError:
        return DivergedError(
            f"Training diverged at step {self._step}: its numbers are no longer finite.",
            hint=f"The best weights so far are kept. Use a lower {self._stage.rate_setting}.",
        )


def _describe(values: Values) -> str:
    return ", ".join(
        f"{name.removeprefix('reward:')} {value:.3f}" for name, value in values.items()
    )
