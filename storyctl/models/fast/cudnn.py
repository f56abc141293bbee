"""Whole packed sequences through torch's own recurrent operators, which on CUDA are cuDNN's.

A loop over tokens launches a dozen small kernels for each, and a GPU idles between them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from storyctl.models.device import upload


def prefers_cudnn(tensor: Tensor) -> bool:
    """Whether a recurrence over this tensor is faster as one operator than as a loop."""
    return tensor.is_cuda


def cudnn_lstm(
    inputs: Tensor, gate_bias: Tensor, hidden: Tensor, weight: Tensor, sizes: Sequence[int]
) -> Tensor:
    """As `packed_lstm`, whose inputs are already shares of the gates.

    cuDNN insists on an input matrix, so it gets one that only puts the gates in torch's order.
    """
    width = hidden.shape[1]

    def reordered(gates: Tensor) -> Tensor:
        sigmoid_gates, output_gate, candidate = gates.split([2 * width, width, width])
        return torch.cat([sigmoid_gates, candidate, output_gate])

    identity = torch.eye(4 * width, dtype=weight.dtype, device=weight.device)
    no_bias = weight.new_zeros(4 * width)
    weights = _in_one_block([reordered(identity), reordered(weight.t()), no_bias, no_bias])
    gates, first = _with_bias(inputs, gate_bias, sizes).to(weight), hidden.to(weight)[None]
    with torch.autocast(weight.device.type, enabled=False):
        states = [first.contiguous(), torch.zeros_like(first)]
        return torch.lstm(gates, torch.tensor(sizes), states, weights, *_one_layer())[0]


def cudnn_gru(
    cell: nn.GRUCell, inputs: Tensor, input_bias: Tensor, hidden: Tensor, sizes: Sequence[int]
) -> Tensor:
    """The states of `cell` over packed `inputs`, with `input_bias` [N, D] added at every step."""
    weight = cell.weight_hh
    weights = _in_one_block([cell.weight_ih, weight, cell.bias_ih, cell.bias_hh])
    rows, first = _with_bias(inputs, input_bias, sizes).to(weight), hidden.to(weight)[None]
    with torch.autocast(weight.device.type, enabled=False):
        return torch.gru(rows, torch.tensor(sizes), first.contiguous(), weights, *_one_layer())[0]


def _with_bias(inputs: Tensor, bias: Tensor, sizes: Sequence[int]) -> Tensor:
    owners = np.concatenate([np.arange(size) for size in sizes])
    return inputs + bias.index_select(0, upload(owners, inputs.device))


def _in_one_block(weights: list[Tensor]) -> list[Tensor]:
    """The weights as views of one buffer, which cuDNN would otherwise copy with a warning."""
    parts = torch.cat([weight.flatten() for weight in weights]).split([w.numel() for w in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


def _one_layer() -> tuple[bool, int, float, bool, bool]:
    """Biases, layers, dropout, training, both ways. cuDNN gives gradients only when training."""
    return True, 1, 0.0, torch.is_grad_enabled(), False
