"""torchvision's ResNets and their weights, rebuilt to make far fewer passes over memory."""

import hashlib
import socket
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.models.resnet import Bottleneck, ResNet

from storyctl.api import StoryctlError, name_some, note
from storyctl.errors import first_line
from storyctl.files.hub import before_downloading, is_local
from storyctl.models.fast.linear import uses_onednn
from storyctl.workspace import resolve
from storyctl_plugins.encoders.network import (
    Network,
    Weights,
    does_not_fit,
    get_weights,
    weights_digest,
)

RESNETS = frozenset(name for name in torchvision.models.resnet.__all__ if name.islower())
_HUB_WEIGHTS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
_DOWNLOAD_SILENCE_SECONDS = 30

Strides = Literal["torchvision", "caffe"]


def load_resnet(
    name: str, weights_name: str | None, revision: str | None, strides: Strides | None
) -> Network:
    source = weights_name or _HUB_WEIGHTS.get(name)
    weights = get_weights(source, revision) if source else _torchvision_weights(name)
    model = _with_weights(name, weights)
    if strides == "caffe":
        _restride_as_caffe(model)
    elif strides is None and isinstance(model.layer1[0], Bottleneck):
        _require_known_strides(name, weights_name)
    folded = FoldedResNet(model)
    return Network(
        module=folded,
        last_states=folded.feature_map,
        architecture=name,
        weights=weights.source,
        digest=weights_digest(model.state_dict()),
        revision=weights.revision,
        pooling="mean",
        arguments={"strides": strides} if strides == "caffe" else {},
    )


def _restride_as_caffe(model: Any) -> None:
    """Caffe's ResNets stride in each block's first convolution, and pool without padding."""
    model.maxpool = nn.MaxPool2d(3, stride=2, ceil_mode=True)
    for block in (module for module in model.modules() if isinstance(module, Bottleneck)):
        block.conv1.stride, block.conv2.stride = block.conv2.stride, (1, 1)


def _require_known_strides(name: str, weights: str | None) -> None:
    """Both kinds of weights have the same names and shapes, so a bare file could be either."""
    if not weights or not is_local(weights):
        return
    path = resolve(weights).expanduser()
    # A folder is a library's. A store's or a run's copy is as it was when they were made.
    if path.is_dir() or path.parts[-3:-1] == ("encoder", "weights"):
        return
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # torchvision names each of its files after the start of its hash.
    releases = torchvision.models.get_model_weights(name)
    if not any(digest.startswith(Path(r.url).stem.rpartition("-")[2]) for r in releases):
        raise StoryctlError(
            f"{weights} does not say which strides its {name} was trained with.",
            hint="Add --set encoder.strides=torchvision for weights from torchvision or timm, or "
            "--set encoder.strides=caffe for ones converted from Caffe, such as AREL's.",
        )


def _with_weights(name: str, weights: Weights) -> ResNet:
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    model.fc = torch.nn.Identity()
    expected = {k: v.shape for k, v in model.state_dict().items() if v.is_floating_point()}
    given = {
        key: tensor.float()
        for key, tensor in weights.tensors.items()
        if tensor.is_floating_point() and not key.startswith("fc.")
    }
    faults = {
        "they lack": [key for key in expected if key not in given],
        "it has no place for": [key for key in given if key not in expected],
        "shapes differ in": [k for k in expected if k in given and given[k].shape != expected[k]],
    }
    for fault, keys in faults.items():
        if keys:
            raise does_not_fit(weights.source, name, f"{fault} {name_some(keys, most=2)}")
    model.load_state_dict(given, strict=False, assign=True)
    return model.eval()


def _torchvision_weights(name: str) -> Weights:
    release = torchvision.models.get_model_weights(name)["IMAGENET1K_V1"]
    if not Path(torch.hub.get_dir(), "checkpoints", release.url.rpartition("/")[2]).exists():
        before_downloading(f"torchvision's {release}")
        note(f"Downloading torchvision's {release}.")
    patience = socket.getdefaulttimeout()
    # torch.hub sets no time-out, and so hangs behind a firewall that drops packets.
    socket.setdefaulttimeout(_DOWNLOAD_SILENCE_SECONDS)
    try:
        with redirect_stdout(sys.stderr):
            tensors = torch.hub.load_state_dict_from_url(
                release.url, progress=sys.stderr.isatty(), check_hash=True, weights_only=True
            )
    except Exception as error:
        raise StoryctlError(
            f"Cannot get the ImageNet weights of {name}: {first_line(error)}.",
            hint=f"Fetch them on another machine with `curl -O {release.url}` and pass the file "
            "with --weights, or use --backbone resnet50, which comes from the Hugging Face hub.",
        ) from error
    finally:
        socket.setdefaulttimeout(patience)
    return Weights(dict(tensors), str(release))


class FoldedResNet(nn.Module):
    """A ResNet for inference only, which gives pooled features or its last feature map.

    Batch norm is folded into the convolutions, and tensors are channels-last.
    """

    def __init__(self, model: Any) -> None:
        """`model` has the layers of torchvision's ResNet, under their names."""
        super().__init__()
        stem = _FoldedConvolution(model.conv1, model.bn1, relu=True)
        self.early = nn.Sequential(stem, model.maxpool, *map(_Block, model.layer1 + model.layer2))
        self.late = nn.Sequential(*map(_Block, model.layer3 + model.layer4))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.feature_map(pixels).mean(dim=(2, 3))

    def feature_map(self, pixels: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        # Early maps are large, and only one photo's fit in a CPU's cache. Late on the weights are
        # large instead, and are best read once for many photos.
        parts = pixels.split(1) if pixels.is_cpu else [pixels]
        return self.late(torch.cat([self.early(part) for part in parts]))


class _Block(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        parts = dict(block.named_children())
        *inner, self.last = (
            _FoldedConvolution(parts[f"conv{number}"], parts[f"bn{number}"], relu=True)
            for number in (1, 2, 3)
            if f"conv{number}" in parts
        )
        self.inner = nn.Sequential(*inner)
        self.shortcut: nn.Module = nn.Identity()
        if "downsample" in parts:
            convolution, norm = parts["downsample"].children()
            self.shortcut = _FoldedConvolution(convolution, norm, relu=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.last(self.inner(inputs), self.shortcut(inputs))


class _FoldedConvolution(nn.Module):
    """Convolution, batch norm, the residual sum and ReLU. On a CPU they are one oneDNN call."""

    weight: Tensor
    bias: Tensor

    def __init__(self, convolution: Any, norm: Any, *, relu: bool) -> None:
        super().__init__()
        weight, bias = fuse_conv_bn_weights(
            convolution.weight,
            None,
            norm.running_mean,
            norm.running_var,
            # DETR's frozen norm has the usual value, but no attribute for it.
            getattr(norm, "eps", 1e-5),
            norm.weight,
            norm.bias,
        )
        self.register_buffer("weight", weight.data.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias.data)
        self._padding = [int(side) for side in convolution.padding]
        self._stride, self._dilation = list(convolution.stride), list(convolution.dilation)
        self._groups, self._relu = convolution.groups, relu
        self._packed: tuple[list[int], Tensor] | None = None

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """Convolve `inputs` and add `residual`, which may be overwritten."""
        if uses_onednn(inputs) and _fused_convolution_works():
            return self._fused(inputs, residual)
        geometry = (self._stride, self._padding, self._dilation, self._groups)
        outputs = functional.conv2d(inputs, self.weight, self.bias, *geometry)
        if residual is not None:
            outputs += residual
        return outputs.relu_() if self._relu else outputs

    def _fused(self, inputs: Tensor, residual: Tensor | None) -> Tensor:
        geometry = (self._padding, self._stride, self._dilation, self._groups)
        shape, packed = list(inputs.shape), self._packed
        # oneDNN's best layout for the weights depends on the size of the input.
        if packed is None or packed[0] != shape:
            packed = self._packed = shape, _pack_weight(self.weight, geometry, shape)
        return _fused_convolution(inputs, (packed[1], self.bias, *geometry), residual, self._relu)


def _pack_weight(weight: Tensor, geometry: tuple[Any, ...], shape: list[int]) -> Tensor:
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)


def _fused_convolution(
    inputs: Tensor, parameters: tuple[Any, ...], residual: Tensor | None, relu: bool
) -> Tensor:
    """`parameters` are the packed weight, the bias, padding, stride, dilation and groups."""
    onednn, activation = torch.ops.mkldnn, "relu" if relu else "none"
    if residual is None:
        return onednn._convolution_pointwise(inputs, *parameters, activation, [], "")
    return onednn._convolution_pointwise_.binary(
        residual, inputs, *parameters, "add", 1.0, "relu", [], ""
    )


@cache
@torch.autocast("cpu", enabled=False)
def _fused_convolution_works() -> bool:
    """Try oneDNN's private operators once against plain torch: any release may change them."""
    # Fixed numbers leave the random generator alone.
    numbers = torch.arange(100, dtype=torch.float32, device="cpu").sin()
    inputs, weight = (
        values.contiguous(memory_format=torch.channels_last)
        for values in (numbers.view(1, 4, 5, 5), numbers[:72].view(2, 4, 3, 3))
    )
    bias, geometry = numbers[1:3], ([1, 1], [2, 2], [1, 1], 1)
    plain = functional.conv2d(inputs, weight, bias, stride=2, padding=1)
    residual = plain.cos().contiguous(memory_format=torch.channels_last)
    cases = (
        (None, False, plain),
        (None, True, plain.relu()),
        (residual, True, (plain + residual).relu()),
    )
    try:
        parameters = (_pack_weight(weight, geometry, list(inputs.shape)), bias, *geometry)
        for added, relu, expected in cases:
            found = _fused_convolution(inputs, parameters, added, relu)
            if found.shape != expected.shape or not torch.allclose(found, expected, atol=1e-4):
                return False
    except Exception:
        return False
    return True
