"""One pooled vector a photo, from a pretrained network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from storyctl.api import (
    Encoder,
    Features,
    Options,
    Photo,
    StoryctlError,
    StreamShape,
    note,
    open_photo,
)
from storyctl.errors import first_line
from storyctl.files.text import read_json
from storyctl.nn.device import best_device

from .network import Network
from .resnet import RESNETS, load_resnet
from .timm_network import load_timm
from .transformers_network import load_transformers
from .weights import hub_file, is_local, revision_of


class BackboneOptions(Options):
    """`resize` squeezes the whole photo into the network's square, or crops its centre."""

    backbone: str = "resnet152"
    weights: str | None = None
    revision: str | None = None
    resize: Literal["whole", "crop"] = "whole"
    size: int | None = Field(None, ge=32, le=4096)
    batch_size: int | None = Field(None, ge=1)


class BackboneEncoder(Encoder):
    Options = BackboneOptions

    def __init__(self, options: BackboneOptions) -> None:
        super().__init__(options)
        self._network = network = _load_network(options)
        self._size = options.size or network.size
        self._device = best_device()
        # A CPU is fastest while a batch's activations fit in its cache.
        self.batch_size = options.batch_size or (64 if self._device.type == "cuda" else 4)
        self._module = network.module.eval().requires_grad_(False).to(self._device)
        self._mean = torch.tensor(network.mean, device=self._device) * 255
        self._std = torch.tensor(network.std, device=self._device) * 255
        self._width = self._measure_width()
        note(
            f"Backbone: {network.architecture} with {network.weights}, "
            f"{self._size} pixels ({options.resize}), on {self._device.type}."
        )

    @property
    def streams(self) -> dict[str, StreamShape]:
        return {"visual": StreamShape(regions=1, width=self._width)}

    def recipe(self) -> dict[str, Any]:
        network = self._network
        return {
            "architecture": network.architecture,
            "weights": network.digest,
            "pooling": network.pooling,
            "size": self._size,
            "crop": network.crop_fraction if self.options.resize == "crop" else None,
            "resampling": network.resampling.name.lower(),
            "mean": list(network.mean),
            "std": list(network.std),
        }

    def pinned_options(self) -> Options:
        return self.options.model_copy(update={"revision": self._network.revision})

    def local_files(self) -> dict[str, Path]:
        named = {"weights": self.options.weights}
        if _is_folder(self.options.backbone):
            named["backbone"] = self.options.backbone
        return {k: Path(name).expanduser() for k, name in named.items() if name and is_local(name)}

    def load(self, photo: Photo) -> NDArray[np.uint8]:
        image = open_photo(photo.path, smallest_side=2 * self._size)
        box = None
        if self.options.resize == "crop":
            side = min(image.size) * min(1.0, self._network.crop_fraction)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side)
        return np.asarray(image.resize((self._size, self._size), self._network.resampling, box))

    @torch.inference_mode()
    def encode(self, loaded: Sequence[NDArray[np.uint8]]) -> dict[str, Features]:
        pixels = torch.from_numpy(np.stack(loaded)).to(self._device).float()
        pixels = pixels.sub_(self._mean).div_(self._std).permute(0, 3, 1, 2)
        return {"visual": Features(self._module(pixels)[:, None].float().cpu().numpy())}

    def _measure_width(self) -> int:
        try:
            blank = np.zeros((self._size, self._size, 3), np.uint8)
            return int(self.encode([blank])["visual"].values.shape[-1])
        except (RuntimeError, ValueError, AssertionError) as error:
            raise StoryctlError(
                f"{self.options.backbone} cannot encode {self._size}-pixel photos: "
                f"{first_line(error)}",
                hint="Leave encoder.size unset, or choose another backbone.",
            ) from error


def _load_network(options: BackboneOptions) -> Network:
    name, weights, revision = options.backbone, options.weights, options.revision
    if _is_folder(name):
        return _load_described(name, Path(name).expanduser() / "config.json", weights, None)
    if "/" not in name:
        return (load_resnet if name in RESNETS else load_timm)(name, weights, revision)
    if is_local(name):
        raise StoryctlError(
            f"{name} is not a model's folder.",
            hint="For a weights file, name the architecture too: --backbone NAME --weights FILE.",
        )
    if weights and not is_local(weights):
        raise StoryctlError(
            f"Both --backbone {name} and --weights {weights} name models on the hub.",
            hint="Pass only the one you want, as --backbone.",
        )
    config_file = hub_file(name, "config.json", revision)
    return _load_described(name, config_file, weights, revision_of(config_file))


def _load_described(
    name: str, config_file: Path, weights: str | None, revision: str | None
) -> Network:
    """Load a hub model or a model's folder with the library that its config file is for."""
    config = read_json(config_file)
    if not isinstance(config, dict) or "architecture" not in config:
        return load_transformers(name, weights, revision)
    architecture, tag = config["architecture"], config.get("pretrained_cfg", {}).get("tag")
    if architecture in RESNETS:
        return load_resnet(architecture, weights or name, revision)
    return load_timm(f"{architecture}.{tag}" if tag else architecture, weights or name, revision)


def _is_folder(name: str) -> bool:
    return name not in RESNETS and Path(name).expanduser().is_dir()
