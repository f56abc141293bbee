"""The output layer, where most of a training step's time and memory go."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from storyctl.nn.policy import Policy
from storyctl.nn.products import Multiplier, autocast_dtype


def target_log_probs(
    states: Tensor, weight: Tensor, targets: Tensor, steps: Tensor, policy: Policy
) -> Tensor:
    """`policy.log_probs(states @ weight, targets, steps)`, in one [N, V] buffer.

    Autograd would make four. The buffer is used up, so the result can be differentiated once.
    """
    if policy.temperature != 1:
        states = states / policy.temperature
    return _TargetLogProbs.apply(states, weight, targets, steps, policy)


class _TargetLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, steps: Tensor, policy: Policy
    ) -> Tensor:
        ctx.precision = autocast_dtype(states)
        table = Multiplier(weight, ctx.precision, packed_for=len(states))(states)
        policy.forbid(table, steps)
        torch.log_softmax(table, dim=1, out=table)
        ctx.save_for_backward(states, weight, targets, table)
        return table.gather(1, targets[:, None]).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, targets, table = ctx.saved_tensors
        errors = table.exp_()
        errors[torch.arange(len(targets), device=targets.device), targets] -= 1
        # Scaling the narrow matrices saves a pass over the wide one.
        scale = -gradient[:, None]
        to_states = Multiplier(weight.t(), ctx.precision, packed_for=len(states))(errors) * scale
        to_weight = Multiplier(errors, ctx.precision)((states * scale).t())
        return to_states, to_weight, None, None, None
