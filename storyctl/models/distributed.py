"""A group of the processes that `torchrun` or `accelerate launch` started."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch

# This module keeps the process group that exists when it is first imported, as an optimiser would
# do later. That group's threads would then outlive Python, and now and then abort it at exit.
import torch.distributed.nn
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env
from torch import Tensor, distributed

from storyctl.errors import StoryctlError, first_line
from storyctl.models.device import best_device
from storyctl.processes import ProcessGroup, Value, working_in
from storyctl.reporting import note, quietly

# The others wait while the main process fits a reward's model. The launcher notices a dead process.
_PATIENCE = timedelta(hours=12)


@contextmanager
def launched_group() -> Iterator[None]:
    for sharder in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
        if parse_flag_from_env(f"ACCELERATE_USE_{sharder}"):
            raise StoryctlError(
                f"accelerate is set to use {sharder}, and storyctl does not split a model.",
                hint="Launch with --multi_gpu, or with torchrun.",
            )
    try:
        state = PartialState(cpu=best_device().type != "cuda", timeout=_PATIENCE)
        group = _LaunchedGroup(state)
    except (RuntimeError, ValueError) as error:
        raise StoryctlError(
            f"WORLD_SIZE asks for several processes, and they cannot meet: {first_line(error)}",
            hint="Start them with torchrun or `accelerate launch`, or unset WORLD_SIZE.",
        ) from error
    try:
        with working_in(group), nullcontext() if group.is_main else quietly():
            note(f"Processes: {group.size}, over {state.backend}.")
            yield
            group.wait()
    except BaseException:
        # NCCL would wait here for processes that are still at work.
        if state.backend == "gloo":
            state.destroy_process_group()
        raise
    state.destroy_process_group()


class _LaunchedGroup(ProcessGroup):
    """DistributedDataParallel would need every step to be one forward pass on every process.

    Here a step may sample first, come in parts, or leave a process without any story.
    """

    def __init__(self, state: PartialState) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._device = state.device

    def gather(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        with _together():
            distributed.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def all_reduce_gradients(self, parameters: Sequence[Tensor]) -> None:
        counts = torch.tensor([w.grad is not None for w in parameters], device=self._device).int()
        with _together():
            distributed.all_reduce(counts)
            # Adam passes over a weight that has no gradient, but would move one whose is zero.
            used = [weight for weight, n in zip(parameters, counts.tolist(), strict=True) if n]
            for weight in used:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            for flat in _flattened(w.grad for w in used if w.grad is not None):
                distributed.all_reduce(flat)

    @torch.no_grad()
    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        with _together():
            for flat in _flattened(tensors):
                distributed.broadcast(flat, 0)


def _flattened(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield one tensor for all those of a type, and copy back what was done to it."""
    by_type = defaultdict(list)
    for tensor in tensors:
        by_type[tensor.dtype].append(tensor)
    for group in by_type.values():
        flat = torch.cat([tensor.flatten() for tensor in group])
        yield flat
        for tensor, part in zip(group, flat.split([t.numel() for t in group]), strict=True):
            tensor.copy_(part.view_as(tensor))


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise StoryctlError(
            "Another process of this job has stopped, or cannot be reached.",
            hint="Its own message says why. Repeat the command to resume.",
        ) from error
