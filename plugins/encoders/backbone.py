"""The `backbone` and `grid` encoders: a pretrained network's pooled vector, or its map's cells."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import isqrt
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    BOXES,
    Encoder,
    Features,
    Options,
    Photo,
    StoryctlError,
    StreamShape,
    best_device,
    note,
    open_photo,
    read_json,
)
from storyctl.errors import counted, first_line
from storyctl.files.hub import hub_file, is_local, optional_hub_file, revision_of
from storyctl.workspace import resolve
from storyctl_plugins.encoders.network import Network, half_on_cuda
from storyctl_plugins.encoders.resnet import RESNETS, Strides, load_resnet
from storyctl_plugins.encoders.timm_network import load_timm
from storyctl_plugins.encoders.transformers_network import load_transformers

_GPU_BATCH_SIZE = 64
_CONFIG = "config.json"

PHOTOS_A_WORKER = 16
# Each worker holds its own activations, so further cores join these workers' teams instead.
_MOST_WORKERS = 16


class BackboneOptions(Options):
    """The options of the `backbone` encoder."""

    backbone: str = Field("resnet152", min_length=1)
    """A torchvision ResNet, a timm name, a name on the Hugging Face hub, or a folder."""
    weights: str | None = None
    """Other weights, as a hub name or a file of safetensors or of a PyTorch state dict."""
    revision: str | None = None
    """The model's revision on the hub. The default is the latest."""
    strides: Strides | None = None
    """Which kind of ResNet `weights` is for. `caffe` strides in a block's first convolution."""
    resize: Literal["whole", "crop"] = "whole"
    """`whole` squeezes the photo into a square, and `crop` takes its centre."""
    size: int | None = Field(None, ge=32, le=4096)
    """The square's side in pixels. The default is the backbone's own."""
    batch_size: int | None = Field(None, ge=1)
    """The number of photos that are encoded at once. The default depends on the device."""
    autocast: bool = True
    """Has CUDA compute in float16, the type in which features are stored."""


class Square(NamedTuple):
    """A photo resized to the network's square input.

    `frame` is the part of the photo that `pixels` show, as in the stream `boxes`.
    """

    pixels: NDArray[np.uint8]
    frame: NDArray[np.float64]


class BackboneEncoder(Encoder):
    """An encoder that runs a pretrained network and keeps one pooled vector a photo."""

    Options = BackboneOptions
    options: BackboneOptions

    def __init__(self, options: BackboneOptions) -> None:
        super().__init__(options)
        self._network = network = _load_network(options)
        self._size = options.size or network.size
        self._device = best_device()
        self._on_cpu = self._device.type == "cpu"
        usual = PHOTOS_A_WORKER * worker_count() if self._on_cpu else _GPU_BATCH_SIZE
        self.batch_size = options.batch_size or usual
        self.module = network.module.eval().requires_grad_(False).to(self._device)
        self._mean = torch.tensor(network.mean, device=self._device) * 255
        self._std = torch.tensor(network.std, device=self._device) * 255
        self._shape = self._measure_shape()
        note(
            f"Backbone: {network.architecture} with {network.weights}, "
            f"{self._size} pixels ({options.resize}), on {self._device.type}."
        )

    @property
    def streams(self) -> dict[str, StreamShape]:
        return {"visual": self._shape}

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
            **({"arguments": network.arguments} if network.arguments else {}),
        }

    def pinned_options(self) -> BackboneOptions:
        return self.options.model_copy(update={"revision": self._network.revision})

    def local_files(self) -> dict[str, Path]:
        named = {"weights": self.options.weights}
        if _is_folder(self.options.backbone):
            named["backbone"] = self.options.backbone
        return {
            k: resolve(name).expanduser() for k, name in named.items() if name and is_local(name)
        }

    def load(self, photo: Photo) -> Square:
        return self.square(open_photo(photo.path, smallest_side=2 * self._size))

    def square(self, image: Image.Image) -> Square:
        box: tuple[float, float, float, float] = (0, 0, *image.size)
        if self.options.resize == "crop":
            side = min(image.size) * min(1.0, self._network.crop_fraction)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side)
        square = image.resize((self._size, self._size), self._network.resampling, box)
        return Square(np.asarray(square), np.divide(box, max(image.size)))

    def encode(self, loaded: Sequence[Square]) -> dict[str, Features]:
        return {"visual": Features(self._encode([square.pixels for square in loaded]))}

    def _encode(self, photos: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        batch = torch.from_numpy(np.stack(photos))
        try:
            found = map_photos(self._run, batch) if self._on_cpu else self._run(batch)
        except torch.OutOfMemoryError:
            raise StoryctlError(
                f"The GPU has too little free memory for {counted(len(batch), 'photo')} at once.",
                hint=f"Repeat the command with --set encoder.batch_size={max(1, len(batch) // 4)}.",
            ) from None
        return found.numpy()

    @torch.inference_mode()
    def _run(self, batch: Tensor) -> Tensor:
        """Turn bytes [P, size, size, 3] into features [P, R, D]."""
        pixels = batch.to(self._device).float().sub_(self._mean).div_(self._std)
        with half_on_cuda(self._device, self.options.autocast):
            return self._regions(pixels.permute(0, 3, 1, 2)).float().cpu()

    def _regions(self, pixels: Tensor) -> Tensor:
        return self.module(pixels)[:, None]

    def _measure_shape(self) -> StreamShape:
        try:
            blank = np.zeros((self._size, self._size, 3), np.uint8)
            return StreamShape(*self._encode([blank]).shape[1:])
        except (RuntimeError, ValueError, AssertionError) as error:
            raise StoryctlError(
                f"{self.options.backbone} cannot encode {self._size}-pixel photos: "
                f"{first_line(error)}",
                hint="Leave encoder.size unset, or choose another backbone.",
            ) from error


def _load_network(options: BackboneOptions) -> Network:
    name, weights, revision = options.backbone, options.weights, options.revision
    if options.strides == "caffe":
        if name not in RESNETS or not weights:
            raise StoryctlError(
                "encoder.strides=caffe is for a ResNet whose weights were converted from Caffe.",
                hint="Add --backbone resnet152 --weights FILE, or leave the setting out.",
            )
        return load_resnet(name, weights, revision, "caffe")
    if _is_folder(name) or ("/" in name and not is_local(name)):
        return _load_model(name, weights, revision)
    if name not in RESNETS and is_local(name):
        raise StoryctlError(
            f"{name} is not a model's folder.",
            hint="For a weights file, name the architecture too: --backbone NAME --weights FILE.",
        )
    config, revision = _config_beside(weights, revision) if weights else ({}, revision)
    return _load_architecture(name, weights, revision, config, options.strides)


def _load_model(name: str, weights: str | None, revision: str | None) -> Network:
    """Load a hub model or a model's folder with the library that its config file is for."""
    if weights and not is_local(weights):
        raise StoryctlError(
            f"Both --backbone {name} and --weights {weights} name whole models.",
            hint="Pass only the one you want, as --backbone.",
        )
    if _is_folder(name):
        name, revision = str(resolve(name).expanduser()), None
        config = _read_config(Path(name, _CONFIG))
    else:
        file = hub_file(name, _CONFIG, revision=revision)
        config, revision = _read_config(file), revision_of(file)
    if "architecture" not in config:
        return load_transformers(name, weights, revision)
    network = _load_architecture(str(config["architecture"]), weights or name, revision, config)
    return replace(network, revision=revision)


def _load_architecture(
    name: str,
    weights: str | None,
    revision: str | None,
    config: dict[str, Any],
    strides: Strides | None = "torchvision",
) -> Network:
    stated = config.get("pretrained_cfg") or {}
    mean, std = stated.get("mean", Network.mean), stated.get("std", Network.std)
    is_stock = (tuple(mean), tuple(std)) == (Network.mean, Network.std)
    if name in RESNETS and is_stock and not config.get("model_args"):
        return load_resnet(name, weights, revision, strides)
    return load_timm(name, weights, revision, config)


def _config_beside(weights: str, revision: str | None) -> tuple[dict[str, Any], str | None]:
    """The config that says how these weights want their pixels, and the commit that it is from."""
    if is_local(weights):
        local = resolve(weights).expanduser() / _CONFIG
        return _read_config(local) if local.is_file() else {}, None
    file = optional_hub_file(weights, _CONFIG, revision=revision)
    return (_read_config(file), revision_of(file)) if file else ({}, revision)


def _read_config(file: Path) -> dict[str, Any]:
    config = read_json(file)
    if not isinstance(config, dict) or not isinstance(config.get("pretrained_cfg") or {}, dict):
        raise StoryctlError(
            f"{file} does not describe a model.", hint="Save the model with timm or transformers."
        )
    return config


def _is_folder(name: str) -> bool:
    return name not in RESNETS and resolve(name).expanduser().is_dir()


class GridOptions(BackboneOptions):
    """The options of the `grid` encoder."""

    side: int = Field(7, ge=1, le=64)
    """The most cells on a side. A larger feature map is averaged down to this."""


class GridEncoder(BackboneEncoder):
    """An encoder whose regions are the cells of a backbone's last feature map."""

    Options = GridOptions
    options: GridOptions

    @property
    def streams(self) -> dict[str, StreamShape]:
        return super().streams | {BOXES: StreamShape(self._shape.regions, 4)}

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"pooling": f"grid of {self._shape.regions}"}

    def encode(self, loaded: Sequence[Square]) -> dict[str, Features]:
        side = isqrt(self._shape.regions)
        top, left = np.divmod(np.arange(side * side), side)
        cells = np.column_stack([left, top, left + 1, top + 1]) / side
        frames = np.stack([square.frame for square in loaded])[:, None]
        origins, sizes = np.tile(frames[..., :2], 2), np.tile(frames[..., 2:] - frames[..., :2], 2)
        return super().encode(loaded) | {BOXES: Features(origins + cells * sizes)}

    def _regions(self, pixels: Tensor) -> Tensor:
        states = self._network.last_states(pixels)
        if states.ndim == 3:
            # Class and register tokens come before the patches.
            side = isqrt(states.shape[1])
            states = states[:, -side * side :].mT.unflatten(2, (side, side))
        side = min(self.options.side, *states.shape[2:])
        return nn.functional.adaptive_avg_pool2d(states, side).flatten(2).mT


def worker_count() -> int:
    return min(torch.get_num_threads(), _MOST_WORKERS)


def map_photos(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Compute `function(batch)` in parallel, for a function that treats each photo by itself.

    torch's own threads meet after each of hundreds of layers. That scales poorly, and collapses
    when another job takes one of the cores. Workers that each take some photos meet once a batch.
    """
    parts = batch.tensor_split(min(worker_count(), len(batch)))
    if len(parts) == 1:
        return function(batch)
    threads = torch.get_num_threads()

    def work(part: Tensor) -> Tensor:
        # A thread's first query resets its count to the process's, so it has to come first.
        torch.get_num_threads()
        torch.set_num_threads(threads // len(parts))
        return function(part)

    try:
        with ThreadPoolExecutor(len(parts)) as pool:
            return torch.cat(list(pool.map(work, parts)))
    finally:
        torch.set_num_threads(threads)
