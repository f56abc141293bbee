"""Packs a batch's tokens so that recurrent decoders can run without padding."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from storyctl.models.batch import Sentences
from storyctl.models.device import upload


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
