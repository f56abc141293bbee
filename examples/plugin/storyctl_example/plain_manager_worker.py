"""A decoder: the manager-worker of Hu et al. 2020, in plain torch. Copy it to start a model.

It is the same model as the built-in `manager-worker`, which is arranged for speed and is tested
against this one. Shapes: N rows, B stories, S sentences, T tokens, D features, H hidden units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from storyctl.api import (
    PLAIN,
    Batch,
    Decoder,
    DecoderContext,
    Policy,
    Sentences,
    VocabularyOptions,
    story_means,
)

_PADDING = -1


class PlainOptions(VocabularyOptions):
    """The widths of the word vectors and of both LSTMs, and the dropout on words and outputs."""

    embedding: int = 300
    hidden: int = 512
    dropout: float = 0.3


class State(NamedTuple):
    """One row for each story being written. `photos` [N, S, D] are those still to be told."""

    photos: Tensor
    story_mean: Tensor
    photo: Tensor
    goal: Tensor
    manager_cell: Tensor
    worker: Tensor
    worker_cell: Tensor


class PlainManagerWorker(Decoder[State]):
    """One LSTM sets a goal for each photo, and another writes that photo's sentence."""

    Options = PlainOptions

    def __init__(self, options: PlainOptions, context: DecoderContext) -> None:
        super().__init__(options, context)
        features, hidden = context.streams["visual"].width, options.hidden
        self.manager_start = nn.Linear(features, hidden)
        self.manager = nn.LSTMCell(2 * features + hidden, hidden)
        self.worker_start = nn.Linear(features + hidden, hidden)
        self.worker = nn.LSTMCell(options.embedding + features + hidden, hidden)
        self.embedding = nn.Embedding(self.tokenizer.size, options.embedding)
        self.output = nn.Linear(hidden, self.tokenizer.size, bias=False)
        self.dropout = nn.Dropout(options.dropout)

    def start(self, batch: Batch) -> State:
        features = batch.streams["visual"].mean()
        photos, story_mean = features[batch.photo_rows], story_means(batch, features)
        goal = self.manager_start(story_mean).tanh()
        zeros = torch.zeros_like(goal)
        return State(photos, story_mean, photos[:, 0], goal, zeros, zeros, zeros)

    def next_sentence(self, state: State) -> State:
        """The manager reads the story, the next photo and how the last sentence ended."""
        photo, rest = state.photos[:, 0], state.photos[:, 1:]
        inputs = torch.cat([state.story_mean, photo, state.worker], dim=1)
        goal, manager_cell = self.manager(inputs, (state.goal, state.manager_cell))
        worker = self.worker_start(torch.cat([photo, goal], dim=1)).tanh()
        zeros = torch.zeros_like(worker)
        return State(rest, state.story_mean, photo, goal, manager_cell, worker, zeros)

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        state = self._read(state, tokens)
        return self._logits(state.worker), state

    def select(self, state: State, rows: Tensor) -> State:
        return State(*(part[rows] for part in state))

    def join(self, states: Sequence[State]) -> State:
        return State(*map(torch.cat, zip(*states, strict=True)))

    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        """Teacher forcing: all stories take the steps of a search at once, on padded tokens."""
        targets = _padded(sentences).to(batch.mask.device)
        is_real = targets != _PADDING
        inputs = nn.functional.pad(targets.clamp(min=0), (1, -1), value=self.tokenizer.start)
        state, workers = self.start(batch), []
        for place in range(targets.shape[1]):
            state = self.next_sentence(state)
            for step in range(targets.shape[2]):
                if (writing := is_real[:, place, step, None]).any():
                    # A sentence that has ended keeps its last state, for the manager to read.
                    read = self._read(state, inputs[:, place, step])
                    state = read._replace(worker=torch.where(writing, read.worker, state.worker))
                workers.append(state.worker)
        logits = self._logits(torch.stack(workers, dim=1)[is_real.flatten(1)])
        return policy.log_probs(logits, targets[is_real], steps=is_real.nonzero()[:, 2])

    def _read(self, state: State, tokens: Tensor) -> State:
        """The worker reads a word, the photo and the goal."""
        inputs = torch.cat([self.dropout(self.embedding(tokens)), state.photo, state.goal], dim=1)
        worker, cell = self.worker(inputs, (state.worker, state.worker_cell))
        return state._replace(worker=worker, worker_cell=cell)

    def _logits(self, worker: Tensor) -> Tensor:
        return self.output(self.dropout(worker.tanh()))


def _padded(sentences: Sentences) -> Tensor:
    """The tokens as [B, S, T]."""
    longest = max(len(sentence) for story in sentences for sentence in story)
    tokens = torch.full((len(sentences), max(map(len, sentences)), longest), _PADDING)
    for row, story in enumerate(sentences):
        for place, sentence in enumerate(story):
            tokens[row, place, : len(sentence)] = torch.tensor(sentence)
    return tokens
