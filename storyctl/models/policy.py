"""How a decoder's logits become probabilities, so that sampling and rescoring agree."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from storyctl.models.device import upload


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The rules that turn logits into probabilities: a temperature, and the tokens ruled out.

    `banned` tokens never come, nor does `end` before a sentence has `min_length` tokens.
    """

    temperature: float = 1.0
    banned: tuple[int, ...] = ()
    end: int = 0
    min_length: int = 0

    def log_probs(self, logits: Tensor, targets: Tensor, steps: Tensor) -> Tensor:
        """The log-probabilities of `targets` [N] under `logits` [N, V].

        `steps` [N] are the targets' places in their sentences.
        """
        return _LogProbs.apply(logits, targets, steps, self)

    def forbid(self, logits: Tensor, steps: Tensor) -> None:
        """Set the logits of what may not come to -inf, in place."""
        if self.banned:
            logits.index_fill_(1, upload(self.banned, logits.device), -torch.inf)
        if self.min_length:
            logits[:, self.end].masked_fill_(steps < self.min_length, -torch.inf)


class _LogProbs(torch.autograd.Function):
    """Autograd would fill a new table [N, V] for each of these operations, forward and back."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, steps: Tensor, policy: Policy) -> Tensor:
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


PLAIN = Policy()
"""The decoder's own softmax."""
