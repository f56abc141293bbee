"""An LSTM and a GRU over packed sequences of unequal length, which never compute on padding.

The LSTM's gates are ordered input, forget, output, candidate, so that one sigmoid covers three.
On CUDA a whole sequence goes through cuDNN, since a GPU idles between a loop's small kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from storyctl.models.batch import Sentences
from storyctl.models.device import upload
from storyctl.models.fast.linear import PackedMatmul, autocast_dtype


@dataclass(frozen=True, kw_only=True)
class PackedPosition:
    """The s-th sentences of the stories `rows`, longest first, in time-major order.

    `sizes[t]` of them have a token t, and `last` locates the final token of each.
    """

    rows: Tensor
    sizes: list[int]
    last: Tensor


@dataclass(frozen=True, kw_only=True)
class PackedSentences:
    """A batch's tokens, packed one sentence position after another. `restore` undoes that order.

    `steps` is each token's place in its sentence.
    """

    positions: list[PackedPosition]
    inputs: Tensor
    targets: Tensor
    steps: Tensor
    restore: Tensor


def pack_sentences(sentences: Sentences, start: int, device: torch.device) -> PackedSentences:
    """Pack all first sentences, then all second ones, and so on. Inputs begin with `start`."""
    targets = np.fromiter(chain.from_iterable(chain.from_iterable(sentences)), np.int64)
    lengths = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
    for row, story in enumerate(sentences):
        lengths[row, : len(story)] = [len(sentence) for sentence in story]
    offsets = lengths.cumsum().reshape(lengths.shape) - lengths
    inputs = np.roll(targets, 1)
    inputs[offsets[lengths > 0]] = start
    places = np.arange(len(targets)) - np.repeat(offsets.ravel(), lengths.ravel())

    def tensor(array: np.ndarray) -> Tensor:
        return upload(array, device)

    positions, pieces = [], []
    for length, offset in zip(lengths.T, offsets.T, strict=True):
        rows = np.argsort(-length, kind="stable")[: np.count_nonzero(length)]
        steps = np.arange(length.max())[:, None]
        is_real = steps < length[rows]
        sizes = is_real.sum(axis=1)
        last = (sizes.cumsum() - sizes)[length[rows] - 1] + np.arange(len(rows))
        positions.append(PackedPosition(rows=tensor(rows), sizes=sizes.tolist(), last=tensor(last)))
        pieces.append((offset[rows] + steps)[is_real])
    order = np.concatenate(pieces)
    return PackedSentences(
        positions=positions,
        inputs=tensor(inputs[order]),
        targets=tensor(targets[order]),
        steps=tensor(places[order]),
        restore=tensor(order.argsort()),
    )


@dataclass(frozen=True, kw_only=True)
class PackedSequences:
    """Tokens of sequences that all run at once, longest first, in time-major order.

    `sentence` numbers each token's sentence through the batch. The rest is as above.
    """

    sizes: list[int]
    inputs: Tensor
    targets: Tensor
    steps: Tensor
    sentence: Tensor
    restore: Tensor


def pack_sequences(
    sentences: Sentences, start: int, device: torch.device, *, whole_stories: bool
) -> PackedSequences:
    """Pack sequences to run all at once.

    A sequence is one sentence, or with `whole_stories` a story's sentences end to end.
    """
    flat = [sentence for story in sentences for sentence in story]
    joined = [list(chain.from_iterable(story)) for story in sentences] if whole_stories else flat
    packed = pack_sentences([[sequence] for sequence in joined], start, device)
    lengths = upload([len(sentence) for sentence in flat], device)
    order = packed.restore.argsort()
    sentence = torch.repeat_interleave(lengths, output_size=len(order))[order]
    steps = order - (lengths.cumsum(dim=0) - lengths)[sentence]
    return PackedSequences(
        sizes=packed.positions[0].sizes,
        inputs=packed.inputs.masked_fill(steps == 0, start),
        targets=packed.targets,
        steps=steps,
        sentence=sentence,
        restore=packed.restore,
    )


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
    if prefers_cudnn(inputs):
        return cudnn_gru(cell, inputs, input_bias, hidden, sizes)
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
    if prefers_cudnn(weight):
        return cudnn_lstm(inputs, gate_bias, hidden, weight, sizes)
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
