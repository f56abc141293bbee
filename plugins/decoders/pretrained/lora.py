"""LoRA adapters on every linear layer of a frozen model."""

import warnings
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn


def add_adapters(body: nn.Module, *, rank: int, alpha: int) -> None:
    """Add peft's adapters in place. They are kept in float32, whatever the model's type."""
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
    for layer in body.modules():
        if isinstance(layer, Linear) and layer.base_layer.weight.dtype == torch.bfloat16:
            layer.forward = MethodType(_in_bfloat16, layer)  # type: ignore[method-assign]


def _in_bfloat16(layer: Any, inputs: Tensor) -> Tensor:
    """peft's sum, without its float32 copies of the activations, which take half of a step."""
    rows = inputs.flatten(end_dim=-2).bfloat16()
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    up = up * layer.scaling["default"]
    outputs = layer.base_layer(rows).addmm_(rows @ down.bfloat16().t(), up.bfloat16().t())
    return outputs.unflatten(0, inputs.shape[:-1])
