"""A backbone's network, whichever library it comes from, and its weights.

Weights come from a file or from the Hugging Face hub, and no code in them is ever run.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Resampling
from safetensors.torch import load_file
from torch import Tensor, nn

from storyctl.api import StoryctlError, name_some
from storyctl.files.hub import hub_file, is_local, revision_of
from storyctl.workspace import resolve

_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True, kw_only=True)
class Network:
    """A loaded vision model, with where its weights came from and how it wants its pixels.

    `module` maps normalised pixels [P, 3, size, size] to pooled features [P, D].

    `last_states` maps them to a map [P, D, H, W], or to patches after any other tokens [P, T, D].

    `arguments` holds whatever else shapes the features, beyond the architecture and its weights.
    """

    module: nn.Module
    last_states: Callable[[Tensor], Tensor]
    architecture: str
    weights: str
    digest: str
    revision: str | None
    pooling: str
    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resampling: Resampling = Resampling.BILINEAR
    crop_fraction: float = 0.875
    arguments: dict[str, Any] = field(default_factory=dict)


def half_on_cuda(device: torch.device, is_wanted: bool) -> AbstractContextManager[object]:
    """Autocast to float16, which keeps three more bits of a feature than bfloat16 would."""
    is_half = is_wanted and device.type == "cuda"
    return torch.autocast("cuda", torch.float16) if is_half else nullcontext()


@dataclass(frozen=True)
class Weights:
    """A backbone's tensors, and where they came from.

    `revision` is the commit that was downloaded, and None for any other source.
    """

    tensors: dict[str, Tensor]
    source: str
    revision: str | None = None


def get_weights(name: str, revision: str | None, *, file_name: str | None = None) -> Weights:
    """Read the weights at `name`, which is a file, a model's folder or a hub name."""
    file_names = (file_name,) if file_name else _FILE_NAMES
    if not is_local(name):
        path = hub_file(name, *file_names, revision=revision)
        return Weights(read_weights(path), name, revision_of(path))
    path = resolve(name).expanduser()
    if path.is_dir():
        files = [path / file for file in file_names]
        path = next(filter(Path.is_file, files), files[0])
    return Weights(read_weights(path), name)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read safetensors, or a PyTorch file with the loader that admits nothing but tensors."""
    if not path.is_file():
        raise StoryctlError(f"There is no weights file at {path}.", hint="Check the path.")
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        found = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        is_refusal = "weights_only" in str(error).lower().replace(" ", "_")
        reason = "it is not a file of plain tensors" if is_refusal else "it is damaged"
        raise StoryctlError(
            f"Cannot read the weights in {path}: {reason}.",
            hint="Use a .safetensors file, or a state dict saved by torch.save. "
            "Pickled models are never loaded, because they can run code.",
        ) from None
    for wrapper in ("state_dict", "model"):
        if isinstance(found, Mapping) and isinstance(found.get(wrapper), Mapping):
            found = found[wrapper]
    if not isinstance(found, Mapping) or not any(isinstance(v, Tensor) for v in found.values()):
        raise StoryctlError(f"{path} holds no state dict.", hint="Save model.state_dict().")
    return {
        str(key).removeprefix("module."): value
        for key, value in found.items()
        if isinstance(value, Tensor)
    }


def weights_digest(tensors: Mapping[str, Tensor]) -> str:
    """A hash of the numbers alone, so that one model has one fingerprint in any file format."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        if tensors[name].is_floating_point():
            digest.update(tensors[name].detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def require_fit(
    model: nn.Module, weights: str, backbone: str, missing: Iterable[str], unused: Iterable[str]
) -> None:
    """Refuse weights that leave a layer random or belong to a deeper model. Heads may be spare."""
    if lacking := sorted(missing):
        raise does_not_fit(weights, backbone, f"they lack {name_some(lacking, most=2)}")
    parts = {key.partition(".")[0] for key in model.state_dict()}
    if extra := sorted(key for key in unused if key.partition(".")[0] in parts):
        raise does_not_fit(weights, backbone, f"it has no place for {name_some(extra, most=2)}")


def does_not_fit(weights: str, backbone: str, reason: str) -> StoryctlError:
    return StoryctlError(
        f"The weights in {weights} do not fit {backbone}: {reason}.",
        hint="Name the backbone that they belong to with --backbone.",
    )
