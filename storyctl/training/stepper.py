"""One update of the weights, on whatever device and precision accelerate has."""

from collections.abc import Mapping, Sequence
from math import isfinite

import torch
from accelerate import Accelerator

from storyctl.errors import StoryctlError
from storyctl.nn.batch import Batch
from storyctl.records import Story
from storyctl.training.objective import Objective, Tally
from storyctl.training.settings import StageOptions


def make_accelerator(precision: str) -> Accelerator:
    """`auto` is mixed precision on CUDA, and float32 elsewhere."""
    has_cuda = torch.cuda.is_available()
    if precision == "auto" and has_cuda:
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if precision == "fp16" and not has_cuda:
        raise StoryctlError("train.precision=fp16 needs CUDA.", hint="Use bf16, or leave it unset.")
    mixed = precision if precision in ("bf16", "fp16") else "no"
    return Accelerator(cpu=not has_cuda, mixed_precision=mixed)


class Stepper:
    def __init__(
        self, accelerator: Accelerator, objective: Objective, options: StageOptions
    ) -> None:
        self._accelerator, self._clip = accelerator, options.clip
        objective.to(accelerator.device)
        self._parameters = [weight for weight in objective.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(
            self._parameters,
            lr=options.rate,
            weight_decay=options.weight_decay,
            amsgrad=True,
            fused=True,
        )
        self.model, self.optimizer = accelerator.prepare(objective, optimizer)

    def step(self, batch: Batch, stories: Sequence[Story], rate: float) -> Mapping[str, Tally]:
        """Raises `FloatingPointError`, with the weights untouched, if the gradient is not finite."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.model.train()
        loss, tallies = self.model(batch, stories)
        self._accelerator.backward(loss)
        norm = float(self._accelerator.clip_grad_norm_(self._parameters, self._clip))
        # Under fp16 an overflow is routine: the scaler skips that step and lowers its scale.
        if not isfinite(loss.item() if self._accelerator.scaler else norm):
            raise FloatingPointError
        self.optimizer.step()
        self.optimizer.zero_grad()
        return tallies
