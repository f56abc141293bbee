"""One update of the weights, on whatever device and precision accelerate has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from math import inf, isfinite
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, is_initialized
from torch import nn

from storyctl.errors import StoryctlError
from storyctl.models.device import best_device, keep_freed_memory
from storyctl.models.precision import has_bf16
from storyctl.processes import current_group
from storyctl.reporting import warn
from storyctl.training.loss import Loss, Means, MeanStat
from storyctl.training.settings import StageOptions

Part = tuple[Any, Sequence[Any]]
"""Some of a step's items, after what was loaded for them."""


def make_accelerator(precision: str | None = None) -> Accelerator:
    """`auto` is mixed precision on CUDA, and float32 elsewhere. None keeps the process's choice."""
    kind = best_device().type
    has_cuda = kind == "cuda"
    if precision == "bf16" and kind == "cpu" and not has_bf16():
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
    return Accelerator(cpu=kind == "cpu", mixed_precision=mixed)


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
        for counted in chain.from_iterable(
            group.gather([prepared.counts for prepared in prepared_parts])
        ):
            counts.update(counted)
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
