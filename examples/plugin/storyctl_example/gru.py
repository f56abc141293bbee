"""A decoder: one GRU runs through the whole story, and looks at a photo before each sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from storyctl.api import (
    PLAIN,
    Batch,
    Decoder,
    DecoderContext,
    Policy,
    Sentences,
    StoryctlError,
    VocabularyOptions,
)


class GruOptions(VocabularyOptions):
    hidden: int = 64


@dataclass(frozen=True)
class State:
    """`photos` [N, S] are the rows of `memory` that each story has yet to be shown."""

    memory: Any
    photos: Tensor
    hidden: Tensor
    seen: Tensor


class Gru(Decoder[State]):
    Options = GruOptions
    takes_regions = True
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"fusion": {"name": "max"}}

    def __init__(self, options: GruOptions, context: DecoderContext) -> None:
        super().__init__(options, context)
        if context.fusion is None:
            raise StoryctlError("The decoder gru needs a fusion mode.", hint="Add --fusion dot.")
        self.fusion = context.fusion(options.hidden)
        self.streams = self.fusion.streams
        self.embedding = nn.Embedding(self.tokenizer.size, options.hidden)
        self.cell = nn.GRUCell(options.hidden + self.fusion.width, options.hidden)
        self.output = nn.Linear(options.hidden, self.tokenizer.size)

    def start(self, batch: Batch) -> State:
        hidden = self.output.weight.new_zeros(len(batch), self.options.hidden)
        return State(self.fusion.prepare(batch.streams), batch.photo_rows, hidden, hidden[:, :0])

    def next_sentence(self, state: State) -> State:
        seen = self.fusion(state.memory, state.photos[:, 0], state.hidden).context
        return replace(state, photos=state.photos[:, 1:], seen=seen)

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        hidden = self.cell(torch.cat([self.embedding(tokens), state.seen], dim=1), state.hidden)
        return self.output(hidden), replace(state, hidden=hidden)

    def select(self, state: State, rows: Tensor) -> State:
        return State(state.memory, state.photos[rows], state.hidden[rows], state.seen[rows])

    def join(self, states: Sequence[State]) -> State:
        parts = zip(*((state.photos, state.hidden, state.seen) for state in states), strict=True)
        return State(states[0].memory, *map(torch.cat, parts))

    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        """A story at a time, through `step`. That is slow, and right by construction."""
        first, device = self.start(batch), batch.mask.device
        found = []
        for row, story in enumerate(sentences):
            state = self.select(first, torch.tensor([row], device=device))
            for sentence in story:
                state, rows = self.next_sentence(state), []
                tokens = torch.tensor([self.tokenizer.start, *sentence], device=device)
                for token in tokens[:-1]:
                    logits, state = self.step(state, token[None])
                    rows.append(logits)
                steps = torch.arange(len(sentence), device=device)
                found.append(policy.log_probs(torch.cat(rows), tokens[1:], steps))
        return torch.cat(found)
