"""Checkpoints: tensors in safetensors, with the loop's progress as JSON in the file's header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from storyctl.errors import StoryctlError, first_line
from storyctl.files.atomic import atomic_path
from storyctl.files.manifest import Manifest

_HEADER_KEY = "storyctl"


class Checkpoint(Manifest):
    """A checkpoint's header.

    The best weights carry their validation `value`, and the last all that resuming needs.
    """

    FORMAT: ClassVar[str] = "storyctl-checkpoint"
    VERSION: ClassVar[int] = 1

    step: int
    value: float | None = None
    schedule: dict[str, Any] | None = None
    loss_scaler: dict[str, Any] = Field(default_factory=dict)
    log_size: int = 0


def save_checkpoint(
    path: Path,
    checkpoint: Checkpoint,
    weights: nn.Module | Mapping[str, Tensor],
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    named = weights.state_dict() if isinstance(weights, nn.Module) else weights
    tensors = {f"weights.{name}": tensor for name, tensor in named.items()}
    for index, moments in (optimizer.state_dict()["state"] if optimizer else {}).items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
    header = {_HEADER_KEY: json.dumps(checkpoint.document())}
    with atomic_path(path) as temporary:
        # The library writes through a private file, whose mode would keep colleagues out.
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file(dict(_unshared(tensors)), temporary, metadata=header)
        except SafetensorError as error:
            raise OSError(first_line(error)) from error
        temporary.chmod(mode)


def read_checkpoint(path: Path) -> Checkpoint:
    with _opened(path) as file:
        return Checkpoint.parse(json.loads((file.metadata() or {}).get(_HEADER_KEY, "0")), path)


def read_weights(path: Path) -> dict[str, Tensor]:
    read_checkpoint(path)
    return _tensors(path, "weights.")


def load_checkpoint(
    path: Path, weights: nn.Module, optimizer: torch.optim.Optimizer | None = None
) -> Checkpoint:
    checkpoint = read_checkpoint(path)
    try:
        weights.load_state_dict(_tensors(path, "weights."))
    except RuntimeError as error:
        reason = str(error).splitlines()[-1].strip().partition(":")[0]
        raise StoryctlError(
            f"The weights in {path} do not fit the decoder ({reason}).",
            hint="Leave the decoder's sizes as that run had them.",
        ) from None
    if optimizer:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in _tensors(path, "optimizer.").items():
            index, _, name = key.partition(".")
            # A copy, because the optimizer would update the mapped file's pages in place.
            moments.setdefault(int(index), {})[name] = tensor.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return checkpoint


def _tensors(path: Path, prefix: str) -> dict[str, Tensor]:
    with _opened(path) as file:
        names = [name for name in list(file.keys()) if name.startswith(prefix)]
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError, ValueError) as error:
        raise StoryctlError(
            f"Cannot read the checkpoint {path}: {first_line(error)}.",
            hint="Copy it again, or train into a new folder with --run.",
        ) from None


def _unshared(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """safetensors refuses tensors that share memory, as tied weights do."""
    seen = set()
    for name, tensor in tensors.items():
        memory = tensor.untyped_storage().data_ptr()
        yield name, (tensor.clone() if memory in seen else tensor).contiguous()
        seen.add(memory)
