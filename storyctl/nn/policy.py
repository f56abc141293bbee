"""How a decoder's logits become probabilities, so that sampling and rescoring agree."""

from dataclasses import dataclass

import torch
from torch import Tensor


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
        table = logits.float() / self.temperature
        self.forbid(table, steps)
        return table.log_softmax(dim=1).gather(1, targets[:, None]).squeeze(1)

    def forbid(self, logits: Tensor, steps: Tensor) -> None:
        """Set the logits of what may not come to -inf, in place."""
        if self.banned:
            logits[:, list(self.banned)] = -torch.inf
        if self.min_length:
            logits[steps < self.min_length, self.end] = -torch.inf


PLAIN = Policy()
"""The decoder's own softmax."""
