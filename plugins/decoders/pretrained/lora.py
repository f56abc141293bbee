"""LoRA adapters on every linear layer of a frozen model."""

import logging
import warnings
from collections.abc import Mapping
from types import MethodType
from typing import Any

from torch import Tensor, nn


def add_adapters(body: nn.Module, *, rank: int, alpha: int) -> None:
    """Add peft's adapters in place. They are kept in float32, whatever the model's type."""
    # peft imports bitsandbytes where it is installed, which then reports kernels that it lacks.
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    from peft import LoraConfig, inject_adapter_in_model
    from peft.tuners.lora import Linear
    from transformers.pytorch_utils import Conv1D

    targets = [name for name, m in body.named_modules() if isinstance(m, nn.Linear | Conv1D)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), body)
    for weight in body.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    # Quantised layers are peft's own kind, and stay as they are.
    layers: list[Any] = [layer for layer in body.modules() if layer.__class__ is Linear]
    for layer in layers:
        if layer.base_layer.weight.is_floating_point():
            layer.forward = MethodType(_added_in_place, layer)


def merge_adapters(whole: nn.Module, weights: Mapping[str, Tensor], *, scale: float) -> None:
    """Add a checkpoint's adapters to the weights for good, which spares importing peft."""
    for name, down in weights.items():
        path, is_down, _ = name.partition("whole.")[2].partition(".lora_A.")
        if is_down:
            layer: Any = whole.get_submodule(path)
            up, weight = weights[name.replace(".lora_A.", ".lora_B.")], layer.weight.data
            left, right = (up, down) if isinstance(layer, nn.Linear) else (down.t(), up.t())
            layer.weight.data = weight.addmm(left.to(weight), right.to(weight), alpha=scale)


def _added_in_place(layer: Any, inputs: Tensor) -> Tensor:
    """peft's sum, without its copies of the activations, which take up to half of a step."""
    rows = inputs.flatten(end_dim=-2).to(layer.base_layer.weight.dtype)
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    outputs, scale = layer.base_layer(rows), layer.scaling["default"]
    outputs.addmm_(rows @ down.to(rows.dtype).t(), up.to(outputs.dtype).t(), alpha=scale)
    return outputs.unflatten(0, inputs.shape[:-1])
