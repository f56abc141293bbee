"""An LSTM and a GRU over sequences of unequal length, which never compute on padding.

The LSTM's gates are ordered input, forget, output, candidate, so that one sigmoid covers three.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from storyctl.models.fast import cudnn
from storyctl.models.fast.linear import PackedMatmul, autocast_dtype


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden and cell states [N, H], from the gates [N, 4H] before activation."""
    width = cell.shape[1]
    sigmoid_gates, candidate = gates.split([3 * width, width], dim=1)
    input_gate, forget_gate, output_gate = sigmoid_gates.sigmoid().chunk(3, dim=1)
    cell = torch.addcmul(forget_gate * cell, input_gate, candidate.tanh())
    return output_gate * cell.tanh(), cell


def packed_gru(
    cell: nn.GRUCell, inputs: Tensor, input_bias: Tensor, hidden: Tensor, sizes: Sequence[int]
) -> Tensor:
    """Run `cell` over sequences that are packed as for `packed_lstm`, and return its states."""
    if cudnn.prefers_cudnn(inputs):
        return cudnn.cudnn_gru(cell, inputs, input_bias, hidden, sizes)
    states = []
    for step in inputs.split(list(sizes)):
        states.append(hidden := cell(step + input_bias[: len(step)], hidden[: len(step)]))
    return torch.cat(states)


def packed_lstm(
    inputs: Tensor, gate_bias: Tensor, hidden: Tensor, weight: Tensor, sizes: Sequence[int]
) -> Tensor:
    """Run N sequences, longest first, from `hidden` [N, H] and a zero cell.

    `sizes[t]` sequences have a step t. `inputs` [sum(sizes), 4H] is each step's share of the
    gates, in time-major order, as is the result [sum(sizes), H]. `gate_bias` [N, 4H] is added at
    every step.
    """
    if cudnn.prefers_cudnn(weight):
        return cudnn.cudnn_lstm(inputs, gate_bias, hidden, weight, sizes)
    return _PackedLstm.apply(inputs, gate_bias, hidden, weight, list(sizes))


class _PackedLstm(torch.autograd.Function):
    """Differentiated by hand, so that the weight's gradient is one product and not one a step."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, gate_bias: Tensor, first: Tensor, weight: Tensor, sizes: list[int]
    ) -> Tensor:
        width = first.shape[1]
        ctx.sizes, ctx.precision = sizes, autocast_dtype(inputs)
        recurrent_matmul = PackedMatmul(weight, ctx.precision, packed_for=sizes[0])
        gates = torch.empty_like(inputs)
        cells, squashed, hiddens = (inputs.new_empty(len(inputs), width) for _ in range(3))
        hidden, cell = first, torch.zeros_like(first)
        steps = (tensor.split(sizes) for tensor in (inputs, gates, cells, squashed, hiddens))
        for given, gate, next_cell, squash, next_hidden in zip(*steps, strict=True):
            size = len(given)
            torch.add(recurrent_matmul(hidden[:size]), given, out=gate).add_(gate_bias[:size])
            input_gate, forget_gate, output_gate = gate[:, : 3 * width].sigmoid_().chunk(3, dim=1)
            candidate = gate[:, 3 * width :].tanh_()
            cell = torch.mul(forget_gate, cell[:size], out=next_cell).addcmul_(
                input_gate, candidate
            )
            hidden = torch.mul(output_gate, torch.tanh(cell, out=squash), out=next_hidden)
        ctx.save_for_backward(first, weight, gates, cells, squashed, hiddens)
        return hiddens

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, from_outputs: Tensor) -> tuple[Tensor | None, ...]:
        first, weight, gates, cells, squashed, hiddens = ctx.saved_tensors
        sizes = ctx.sizes
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
        earlier_cells = _one_step_later(torch.zeros_like(first), cells, sizes)

        # Each gate's slope is known beforehand; the loop scales it by what flows back in time.
        to_gates = torch.empty_like(gates)
        slopes = to_gates.chunk(4, dim=1)
        aten = torch.ops.aten
        aten.sigmoid_backward(candidate, input_gate, grad_input=slopes[0])
        aten.sigmoid_backward(earlier_cells, forget_gate, grad_input=slopes[1])
        aten.sigmoid_backward(squashed, output_gate, grad_input=slopes[2])
        aten.tanh_backward(input_gate, candidate, grad_input=slopes[3])
        cell_slopes = aten.tanh_backward(output_gate, squashed)

        recurrent_matmul = PackedMatmul(weight.t(), ctx.precision, packed_for=sizes[0])
        to_hidden, to_cell = torch.zeros_like(first), torch.zeros_like(first)
        to_bias = gates.new_zeros(len(first), gates.shape[1])
        steps = (
            tensor.split(sizes) for tensor in (from_outputs, to_gates, cell_slopes, forget_gate)
        )
        for from_output, to_gate, cell_slope, forget in reversed(list(zip(*steps, strict=True))):
            size = len(to_gate)
            hidden = to_hidden[:size].add_(from_output)
            cell = to_cell[:size].addcmul_(hidden, cell_slope)
            to_gate.mul_(torch.cat([cell, cell, hidden, cell], dim=1))
            to_bias[:size].add_(to_gate)
            cell.mul_(forget)
            hidden.copy_(recurrent_matmul(to_gate))
        earlier_hiddens = _one_step_later(first, hiddens, sizes)
        to_weight = PackedMatmul(to_gates, ctx.precision)(earlier_hiddens.t())
        return to_gates, to_bias, to_hidden, to_weight, None


def _one_step_later(first: Tensor, states: Tensor, sizes: list[int]) -> Tensor:
    """The state that each packed step began from."""
    ongoing = (step[:size] for step, size in zip(states.split(sizes), sizes[1:], strict=False))
    return torch.cat([first, *ongoing])
