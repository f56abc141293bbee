"""The operations that a step of the manager-worker launches, and how often it waits for a GPU.

    python benchmarks/device_operations.py

On a GPU each operation is at least one kernel, and their number sets a small model's speed. Views
launch nothing and are left out. A wait is a read of a tensor's values from Python. Without CUDA,
its path runs on the CPU, and each call that cuDNN would serve counts as one operation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from generated_data import random_stories
from product_times import DEVICE
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from storyctl import api
from storyctl.models.fast import cross_entropy, recurrent
from storyctl.models.vocabulary import Vocabulary
from storyctl.search.beam import generate
from storyctl.training.loop import OptimizerStep, make_accelerator
from storyctl_plugins.decoders.manager_worker import ManagerWorker, ManagerWorkerOptions
from storyctl_plugins.objectives.mle import MaximumLikelihood, MleOptions

_READS = {"item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__", "nonzero"}
_LSTM = torch.lstm


class Operations(TorchDispatchMode):
    """Counts the operations that compute."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (func.is_view or "empty" in func.__name__)
        return func(*args, **kwargs or {})


class Waits(TorchFunctionMode):
    """Counts the calls that bring a tensor's values to Python."""

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += func.__name__ in _READS
        return func(*args, **kwargs or {})


class _AsOneOperation(torch.autograd.Function):
    """`torch.lstm`, with its inner operations hidden from the count as cuDNN hides them."""

    @staticmethod
    def forward(ctx: Any, sizes: Tensor, flags: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        with _disable_current_modes(), torch.enable_grad():
            ctx.given = rows, *rest = [tensor.detach().requires_grad_() for tensor in tensors]
            ctx.found = _LSTM(rows, sizes, rest[:2], rest[2:], *flags)[0]
        return ctx.found.detach().clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with _disable_current_modes():
            first, *others = torch.autograd.grad(ctx.found, ctx.given, gradient)
        return None, None, first.clone(), *others


@contextmanager
def as_on_cuda() -> Iterator[None]:
    def lstm(rows: Tensor, sizes: Tensor, states: Any, weights: Any, *flags: Any) -> list[Tensor]:
        return [_AsOneOperation.apply(sizes, flags, rows, *states, *weights)]

    with (
        patch.object(recurrent, "prefers_cudnn", lambda _: True),
        patch.object(torch, "lstm", lstm),
    ):
        yield


def count(job: Callable[[], object]) -> tuple[int, int]:
    """The operations and the waits of `job`."""
    with Operations() as operations, Waits() as waits:
        job()
    return operations.count, waits.count


def main() -> None:
    stories = random_stories(64)
    texts = [sentence for story in stories for sentence in story.sentences]
    options = ManagerWorkerOptions(hidden=32, embedding=16, min_count=1)
    tokenizer, streams = Vocabulary.fit(texts, options), {"visual": api.StreamShape(1, 8)}
    decoder = ManagerWorker(options, api.DecoderContext(tokenizer=tokenizer, streams=streams))
    batch = api.Batch.of(stories, {"visual": api.Features(np.ones((len(texts), 1, 8)))}, DEVICE)
    mle = MaximumLikelihood(MleOptions(), api.ObjectiveContext(decoder=decoder, stories=stories))
    stepper = OptimizerStep(make_accelerator("fp32"), mle, MleOptions())

    def train() -> None:
        stepper.step([(batch, stories)], 1e-4)

    train()
    with patch.object(cross_entropy, "_CACHED_NUMBERS", 10**12):
        with patch.object(recurrent, "prefers_cudnn", lambda _: False):
            looped, _ = count(train)
        with nullcontext() if DEVICE.type == "cuda" else as_on_cuda():
            fused, waits = count(train)
    print(f"An MLE step on {DEVICE.type}: {fused:,} operations with cuDNN and {looped:,} without,")
    print(f"  which is {fused / looped:.2f}× as many. It waits {waits} times.")

    search = api.SearchOptions(beam=5, max_length=12, block_ngrams=2, frequency_penalty=1)
    with patch.object(decoder, "step", wraps=decoder.step) as step:
        operations, waits = count(lambda: generate(decoder.eval(), batch, search))
    steps = step.call_count
    print(f"Beam search: {operations / steps:.0f} operations a token, {waits} waits in {steps}.")


if __name__ == "__main__":
    main()
