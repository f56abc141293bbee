"""The one training loop, with the optimiser's step, the schedule and the order of batches.

`StageLoop` runs a stage from its start, or from its last checkpoint.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from math import ceil, inf, isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, is_initialized
from accelerate.utils import set_seed
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from storyctl.errors import StoryctlError, counted
from storyctl.models.checkpoints import (
    Checkpoint,
    load_checkpoint,
    read_checkpoint,
    save_checkpoint,
)
from storyctl.models.device import best_device, keep_freed_memory
from storyctl.models.fast.linear import has_bf16
from storyctl.processes import current_group, main_only
from storyctl.reporting import note, progress, warn
from storyctl.storage.runs import Ending, Listener, RunLog, StageRecord, TrainingFolder
from storyctl.training.objective import Loss, LossOutput, Means, MeanStat, PreparedBatch
from storyctl.training.settings import StageOptions, TrainOptions

_SMALLEST_BATCH = 4
_FEWEST_STEPS_AN_EPOCH = 16
_MOST_STEPS_BETWEEN_VALIDATIONS = 5000
_STEPS_BETWEEN_LOG_LINES = 10
_MOST_COLLAPSES = 2
# A scheduler signals both a process and its launcher, which at once passes the signal on.
_ECHO_SECONDS = 1

Values = Mapping[str, float]
Part = tuple[Any, Sequence[Any]]
"""Some of a step's items, after what was loaded for them."""
LossFunction = Callable[[Sequence[Any]], tuple[Tensor, Mapping[str, float]]]


class Validation(NamedTuple):
    """What a validation measured, a few of the stories that it wrote, and any signs of collapse."""

    values: Values
    stories: Sequence[str] = ()
    collapse: Sequence[str] = ()


Validate = Callable[[Values, Values], Validation]
"""Completes a validation, given the objective's stats and the values of step 0, if that is past."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """An objective with its settings, its items, and the functions that load and validate.

    `section` is where users find `options`, if not under `name`. `first_validation` stands in for
    `validation` at step 0, where random weights do not deserve the whole split.
    """

    name: str
    objective: Loss
    options: StageOptions
    training: Sequence[Any]
    validation: Sequence[Any]
    first_validation: Sequence[Any] | None = None
    section: str | None = None
    load: Callable[[Sequence[Any]], Any] = lambda items: items
    validate: Validate = lambda losses, first: Validation(losses)

    @property
    def rate_setting(self) -> str:
        return f"{self.section or self.name}.rate"


class Schedule(BaseModel):
    """The learning rate and the counts that validations have led to.

    Scores are validation values, signed so that higher is better. `bad_validations` counts those
    since the best, `first_values` are those of step 0, and `collapses` counts collapsed validations
    in a row. The aliases are the keys in a checkpoint's header.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    rate: float
    previous_score: float | None = Field(default=None, alias="previous_merit")
    best_score: float | None = Field(default=None, alias="best_merit")
    bad_validations: int = Field(default=0, alias="misses")
    first_values: dict[str, float] = Field(default_factory=dict)
    collapses: int = 0

    def observe(self, score: float, options: StageOptions, *, collapsed: bool = False) -> bool:
        """Take in a validation, and return whether to go back to the best weights."""
        is_worse = self.previous_score is not None and score <= self.previous_score
        self.previous_score = score
        self.collapses = self.collapses + 1 if collapsed else 0
        if self.best_score is None or (not collapsed and score > self.best_score):
            self.best_score, self.bad_validations = score, 0
        else:
            self.bad_validations += 1
        if options.decay_after:
            is_worse = self.bad_validations > 0 and self.bad_validations % options.decay_after == 0
        if is_worse:
            self.rate *= options.decay
        return is_worse and bool(options.decay_after)

    def rate_at(self, step: int, limit: int, options: StageOptions) -> float:
        warm = round(options.warm_up * limit)
        if step < warm:
            return self.rate * (step + 1) / warm
        return self.rate * (limit - step) / max(1, limit - warm) if options.anneal else self.rate


class DataOrder:
    """The shuffled batches of a stage, and the seed of each step.

    Both depend on the run's seed and the step alone, so a checkpoint needs no generator's state.
    """

    def __init__(self, items: Sequence[Any], options: StageOptions, seed: int) -> None:
        # A small dataset would otherwise be validated, and given up on, every few steps.
        fitting = max(_SMALLEST_BATCH, len(items) // _FEWEST_STEPS_AN_EPOCH)
        self.batch_size = options.batch_size or min(options.USUAL_BATCH, fitting)
        self.steps_an_epoch = ceil(len(items) / self.batch_size)
        self._items, self._seed = items, seed

    def items_at(self, step: int) -> list[Any]:
        epoch, offset = divmod(step, self.steps_an_epoch)
        shuffled = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._items))
        chosen = shuffled[offset * self.batch_size : (offset + 1) * self.batch_size]
        return [self._items[index] for index in chosen]

    def seed_at(self, step: int, rank: int = 0) -> int:
        return int(np.random.default_rng([self._seed, 1 + rank, step]).integers(2**32))


def make_accelerator(precision: str | None = None) -> Accelerator:
    """`auto` is mixed precision on CUDA, and float32 elsewhere. None keeps the process's choice."""
    device_type = best_device().type
    has_cuda = device_type == "cuda"
    if precision == "bf16" and device_type == "cpu" and not has_bf16():
        warn("This processor has no bf16 instructions, so fp32 would be several times faster.")
    if precision is None:
        precision = AcceleratorState().mixed_precision if is_initialized() else "auto"
    if precision == "auto" and has_cuda:
        precision = "bf16" if has_bf16() else "fp16"
    if precision == "fp16" and not has_cuda:
        raise StoryctlError("train.precision=fp16 needs CUDA.", hint="Use bf16, or leave it unset.")
    mixed = precision if precision in ("bf16", "fp16") else "no"
    if is_initialized() and AcceleratorState().mixed_precision != mixed:
        # accelerate keeps one precision for the whole process, and has no public way to change it.
        AcceleratorState._reset_state()
    return Accelerator(cpu=device_type == "cpu", mixed_precision=mixed)


def broadcast_weights(module: nn.Module) -> None:
    changing = (weight for weight in module.parameters() if weight.requires_grad)
    current_group().broadcast_tensors([*changing, *module.buffers()])


class OptimizerStep:
    """The optimiser of one stage, which updates the weights from a batch in parts."""

    def __init__(self, accelerator: Accelerator, objective: Loss, options: StageOptions) -> None:
        self._accelerator, self._clip = accelerator, options.clip or inf
        objective.to(accelerator.device)
        broadcast_weights(objective)
        if accelerator.device.type == "cpu":
            keep_freed_memory()
        self._parameters = [weight for weight in objective.parameters() if weight.requires_grad]
        spared = objective.undecayed_parameters()
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self._parameters if weight not in spared]},
            {"params": [w for w in self._parameters if w in spared], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.Adam(
            groups,
            decoupled_weight_decay=options.decoupled,
            lr=options.rate,
            weight_decay=options.weight_decay,
            betas=options.betas,
            amsgrad=options.amsgrad,
            fused=True,
        )
        self._objective, self.optimizer = objective, accelerator.prepare(optimizer)

    def step(self, parts: Sequence[Part], rate: float) -> Mapping[str, MeanStat]:
        """`parts` are this process's, and may be none. The stats are the whole group's.

        Raises `FloatingPointError` on a non-finite gradient, before it reaches the weights.
        """
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate
        objective, means, group = self._objective.train(), Means(), current_group()
        with self._accelerator.autocast(), torch.no_grad():
            prepared_parts = [objective.prepare(*part) for part in parts]
        counts: Counter[str] = Counter()
        for own in chain(*group.gather([prepared.counts for prepared in prepared_parts])):
            counts.update(own)
        for _ in range(objective.passes):
            total = 0.0
            for part, prepared in zip(parts, prepared_parts, strict=True):
                with self._accelerator.autocast():
                    loss, stats = objective(*part, prepared._replace(counts=counts))
                self._accelerator.backward(loss)
                total += loss.item()
                means.add(stats)
            group.all_reduce_gradients(self._parameters)
            self._update(total)
        # Batch norm's running statistics have seen only this process's stories.
        group.broadcast_tensors(objective.buffers())
        return means.pooled().stats

    @torch.no_grad()
    def measure(self, part: Part) -> Mapping[str, MeanStat]:
        with self._accelerator.autocast():
            return self._objective.eval()(*part).stats

    def _update(self, loss: float) -> None:
        norm = float(self._accelerator.clip_grad_norm_(self._parameters, self._clip))
        # Under fp16 an overflow is routine: the scaler skips that step and lowers its scale.
        if not isfinite(sum(current_group().gather(loss)) if self._accelerator.scaler else norm):
            raise FloatingPointError
        self.optimizer.step()
        self.optimizer.zero_grad()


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
                    if self._schedule.bad_validations >= self._stage.options.patience:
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
        values, stories, signs = self._validation_values()
        if (value := values.get(stage.options.select)) is None:
            raise StoryctlError(
                f"The objective of the {stage.name} stage reports no {stage.options.select}.",
                hint=f"Set {stage.name}.select to a metric, or report this to its author.",
            )
        if not isfinite(value):
            raise self._diverged()
        schedule.first_values = schedule.first_values or dict(values)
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
        if is_regular and schedule.observe(sign * value, stage.options, collapsed=bool(signs)):
            self._return_to_best()

    def _return_to_best(self) -> Checkpoint:
        # Another machine may still see an older file.
        model, group = self._stage.objective.model, self._group
        best = load_checkpoint(self._best_file, model) if group.is_main else Checkpoint(step=0)
        broadcast_weights(model)
        return group.broadcast(best)

    @torch.no_grad()
    def _validation_values(self) -> Validation:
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
        losses = means.pooled().values()
        return self._group.broadcast(stage.validate(losses, self._schedule.first_values))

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


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """Let a step finish: Ctrl-C or SIGTERM only sets the event. A second one interrupts at once."""
    asked = threading.Event()
    times: list[float] = []

    def handle(*_: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        asked.set()

    # Only the main thread may set handlers, and a signal that is ignored stays so.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def fit_module(
    module: nn.Module,
    loss: LossFunction,
    *,
    training: Sequence[Any],
    validation: Sequence[Any],
    options: StageOptions,
    folder: Path,
    section: str,
) -> float | None:
    """Train `module`, leave its best weights loaded, and return their validation value.

    `loss` gives the mean loss of some items, and any other means to report or to select by.
    Training resumes from the checkpoints in `folder`. `section` is where users find the options.
    """
    stage = Stage(
        name=section.rpartition(".")[2],
        section=section,
        objective=_FunctionLoss(module, loss),
        options=options,
        training=training,
        validation=validation,
    )
    loop = StageLoop(stage, TrainingFolder(folder), make_accelerator(), TrainOptions())
    return loop.run().best_value


class _FunctionLoss(Loss):
    """A plain function of some items, as the loop's loss."""

    def __init__(self, module: nn.Module, function: LossFunction) -> None:
        super().__init__()
        # Checkpoints store the weights under this name.
        self.classifier, self._function = module, function

    @property
    def model(self) -> nn.Module:
        return self.classifier

    def loss(self, batch: Any, items: Sequence[Any], prepared: PreparedBatch) -> LossOutput:
        loss, means = self._function(items)
        named = {"loss": loss.item(), **means}
        stats = {name: MeanStat(mean * len(items), len(items)) for name, mean in named.items()}
        return LossOutput(loss * (len(items) / prepared.counts["items"]), stats)
