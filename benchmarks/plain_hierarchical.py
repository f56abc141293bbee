"""The paragraph model as one would first write it, with late attention and no stop head.

Sentences are padded, and a cell is called for each token. It is the peer of the paragraph
benchmark, and the judge of the real decoder in the tests.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import Sentences


def plain_loss(
    weights: Mapping[str, Tensor],
    streams: Sequence[Tensor],
    mask: Tensor,
    sentences: Sentences,
    start: int,
) -> Tensor:
    """The mean loss a token, from the real decoder's named parameters and `streams` [B, R, D]."""

    def affine(name: str, rows: Tensor) -> Tensor:
        return rows @ weights[f"{name}.weight"] + weights.get(f"{name}.bias", 0)

    regions = torch.cat([affine(f"fusion.projections.{n}", s) for n, s in enumerate(streams)], 2)
    topic = topic_cell = hidden = cell = regions.new_zeros(len(mask), len(weights["writer.weight"]))
    word_and_topic = torch.cat([weights["from_word.weight"], weights["from_topic.weight"]])
    total = regions.new_zeros(())
    for position in range(max(map(len, sentences))):
        shifted = regions + affine("fusion.from_query", topic)[:, None]
        scores = (shifted.tanh() @ weights["fusion.scorer"][0]).masked_fill(~mask, -torch.inf)
        context = (scores.softmax(dim=1)[..., None] * regions).sum(dim=1)
        context = context * affine("fusion.gate", topic).sigmoid()
        topic, topic_cell = _cell(affine("discourse", torch.cat([context, topic], 1)), topic_cell)

        rows = [[start, *(story[position] if position < len(story) else ())] for story in sentences]
        tokens = pad_sequence(list(map(torch.tensor, rows)), padding_value=-1).to(mask.device)
        words = nn.functional.embedding(tokens[:-1].clamp(min=0), weights["embedding.weight"])
        states = []
        for word, target in zip(words, tokens[1:], strict=True):
            gates = torch.cat([word, topic], dim=1) @ word_and_topic + affine("writer", hidden)
            stepped, is_real = _cell(gates, cell), target[:, None] >= 0
            hidden, cell = stepped[0].where(is_real, hidden), stepped[1].where(is_real, cell)
            states.append(hidden)
        logits = torch.cat(states) @ weights["output.weight"][:-1] + weights["output.weight"][-1]
        total = total + nn.functional.cross_entropy(
            logits, tokens[1:].flatten(), ignore_index=-1, reduction="sum"
        )
    return total / sum(len(sentence) for story in sentences for sentence in story)


def _cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell
