"""The output layer, where most of a training step's time and memory go."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from storyctl.models.fast.linear import PackedMatmul, autocast_dtype

_CACHED_NUMBERS = 7_500_000


class Rules(Protocol):
    """What the output layer needs of a `Policy`."""

    @property
    def temperature(self) -> float: ...

    def forbid(self, logits: Tensor, steps: Tensor) -> None: ...


def log_probs_of(logits: Tensor, targets: Tensor, steps: Tensor, policy: Rules) -> Tensor:
    """The log-probability of each target token under `logits` [N, V]."""
    return _LogProbs.apply(logits, targets, steps, policy)


def target_log_probs(
    states: Tensor, weight: Tensor, targets: Tensor, steps: Tensor, policy: Rules
) -> Tensor:
    """The log-probability of each target token under the output layer `weight`.

    This equals `policy.log_probs(states @ weight, targets, steps)`, but keeps one [N, V] table.

    Autograd would make four. On a CPU the table is in blocks, each finished while it is in cache.
    """
    if policy.temperature != 1:
        states = states / policy.temperature
    return _TargetLogProbs.apply(states, weight, targets, steps, policy)


class _LogProbs(torch.autograd.Function):
    """Autograd would fill a new table [N, V] for each of these operations, forward and back."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, steps: Tensor, policy: Rules) -> Tensor:
        table = logits.to(torch.float32, copy=True)
        if policy.temperature != 1:
            table /= policy.temperature
        policy.forbid(table, steps)
        torch.log_softmax(table, dim=1, out=table)
        ctx.save_for_backward(table, targets)
        ctx.temperature = policy.temperature
        return table.gather(1, targets[:, None]).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        table, targets = ctx.saved_tensors
        scaled = gradient[:, None] / ctx.temperature
        return table.exp().mul_(-scaled).scatter_add_(1, targets[:, None], scaled), None, None, None


class _TargetLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, steps: Tensor, policy: Rules
    ) -> Tensor:
        ctx.precision = autocast_dtype(states)
        ctx.rows = max(1, _CACHED_NUMBERS // weight.shape[1]) if states.is_cpu else len(states)
        to_logits = PackedMatmul(weight, ctx.precision, packed_for=min(ctx.rows, len(states)))
        found, tables = [], []
        blocks = (part.split(ctx.rows) for part in (states, targets[:, None], steps))
        for state, target, step in zip(*blocks, strict=True):
            table = to_logits(state)
            policy.forbid(table, step)
            # A target's probability may underflow, but that of the likeliest token cannot.
            below_best = table.gather(1, target)[:, 0] - table.amax(dim=1)
            torch.softmax(table, dim=1, out=table)
            found.append(below_best + table.amax(dim=1).log())
            tables.append(table.scatter_add_(1, target, table.new_full(target.shape, -1)))
        ctx.save_for_backward(states, weight, *tables)
        return torch.cat(found)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, *errors = ctx.saved_tensors
        # Scaling the narrow matrices saves a pass over the wide one.
        scale = -gradient[:, None]
        absorb = PackedMatmul(weight.t(), ctx.precision, packed_for=len(errors[0]))
        to_states = torch.cat([absorb(block) for block in errors]) * scale
        to_weight = torch.zeros_like(weight)
        for block, scaled in zip(errors, (states * scale).split(ctx.rows), strict=True):
            to_weight += PackedMatmul(block, ctx.precision)(scaled.t())
        return to_states, to_weight, None, None, None
