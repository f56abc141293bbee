"""The manager-worker storyteller of Hu et al. 2020.

The manager's LSTM reads [story mean; photo; last worker state] and yields a goal. The worker's
reads [word; photo; goal]. Both input matrices are stored split by input, so that whatever stays
the same through a story or a sentence is multiplied once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    PLAIN,
    Batch,
    DecoderContext,
    Policy,
    Sentences,
    TeacherForced,
    VocabularyOptions,
)
from storyctl.nn.batch import story_means
from storyctl.nn.lstm import lstm_cell, packed_lstm
from storyctl.nn.output import target_log_probs
from storyctl.nn.packing import pack_sentences
from storyctl.nn.products import Affine, Multiplier, autocast_dtype
from storyctl.nn.rows import RowDecoder, RowState


class ManagerWorkerOptions(VocabularyOptions):
    """`dropout` acts on embeddings and outputs. `feature_dropout` is not in the paper."""

    embedding: int = Field(300, ge=1, le=16384)
    hidden: int = Field(512, ge=1, le=16384)
    dropout: float = Field(0.3, ge=0, lt=1)
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    init_range: float = Field(0.1, gt=0)


class _Rows(NamedTuple):
    """What each row carries. `constants` is the photo's and goal's share of the worker's gates."""

    story: Tensor
    goal: Tensor
    manager_cell: Tensor
    worker: Tensor
    worker_cell: Tensor
    constants: Tensor


class _Shared(NamedTuple):
    """Rows index the first two by their `story`."""

    photos: Sequence[Tensor]
    story_gates: Tensor
    recur: Multiplier
    emit: Multiplier


_State = RowState[_Rows, _Shared]


class ManagerWorker(RowDecoder[_Rows, _Shared]):
    Options = ManagerWorkerOptions

    def __init__(self, options: ManagerWorkerOptions, context: DecoderContext) -> None:
        super().__init__(options, context)
        features, width = context.streams["visual"].width, options.hidden
        self._width, gates = width, 4 * width
        self.state_width = width
        # Output columns: the manager's gates, then its first state.
        self.from_story = Affine(features, gates + width)
        # The manager's gates, the worker's gates, then the worker's first state.
        self.from_photo = Affine(features, gates + gates + width, bias=False)
        # Input rows: the last worker state, then the last goal.
        self.manager = Affine(2 * width, gates, bias=False)
        # The worker's gates, then its first state.
        self.from_goal = Affine(width, gates + width)
        self.embedding = nn.Embedding(context.tokenizer.size, options.embedding)
        self.from_word = Affine(options.embedding, gates, bias=False)
        self.worker = Affine(width, gates, bias=False)
        self.output = Affine(width, context.tokenizer.size, bias=False)
        self.dropout = nn.Dropout(options.dropout)
        self.feature_dropout = nn.Dropout(options.feature_dropout)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -options.init_range, options.init_range)

    def forward(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> TeacherForced:
        packed = pack_sentences(sentences, self.tokenizer.start, batch.mask.device)
        photos, story_gates, rows = self._read_photos(batch)
        embedded = self.dropout(self.embedding(packed.inputs))
        words = embedded.split([sum(position.sizes) for position in packed.positions])
        states = []
        for position, photo, word in zip(packed.positions, photos, words, strict=False):
            ended = rows.worker
            rows = self._set_goal(rows, photo, story_gates)
            hidden = packed_lstm(
                self.from_word(word),
                rows.constants.index_select(0, position.rows),
                rows.worker.index_select(0, position.rows),
                self.worker.weight,
                position.sizes,
            )
            ended = ended.index_copy(0, position.rows, hidden.index_select(0, position.last))
            rows = rows._replace(worker=ended)
            states.append(hidden)
        outputs = self.dropout(torch.cat(states).tanh())
        found = target_log_probs(outputs, self.output.weight, packed.targets, packed.steps, policy)
        return TeacherForced(found[packed.restore], states=outputs.detach()[packed.restore])

    def start(self, batch: Batch) -> _State:
        photos, story_gates, rows = self._read_photos(batch)
        precision = autocast_dtype(story_gates)
        recurrent = torch.cat([self.from_word.weight, self.worker.weight])
        recur = Multiplier(recurrent, precision, packed_for=len(batch))
        emit = Multiplier(self.output.weight, precision, packed_for=len(batch))
        return RowState(rows, _Shared(photos, story_gates, recur, emit))

    def next_sentence(self, state: _State) -> _State:
        stories, shared = state.rows.story, state.shared
        photo, story_gates = shared.photos[state.position][stories], shared.story_gates[stories]
        return RowState(self._set_goal(state.rows, photo, story_gates), shared, state.position + 1)

    def step(self, state: _State, tokens: Tensor) -> tuple[Tensor, _State]:
        rows, shared = state.rows, state.shared
        inputs = torch.cat([self.dropout(self.embedding(tokens)), rows.worker], dim=1)
        hidden, cell = lstm_cell(shared.recur(inputs).add_(rows.constants), rows.worker_cell)
        logits = shared.emit(self.dropout(hidden.tanh()))
        return logits, replace(state, rows=rows._replace(worker=hidden, worker_cell=cell))

    def _read_photos(self, batch: Batch) -> tuple[Sequence[Tensor], Tensor, _Rows]:
        """Each position's photo terms [B, 9H], the story's term [B, 4H], and the first state."""
        features = self.feature_dropout(batch.streams["visual"].mean())
        story_mean = story_means(batch, features)
        story_gates, first = self.from_story(story_mean).split(4 * self._width, dim=1)
        photos = self.from_photo(features).index_select(0, batch.photo_rows.t().flatten())
        zeros = torch.zeros_like(first)
        stories = torch.arange(len(batch), device=first.device)
        rows = _Rows(stories, first.tanh(), zeros, zeros, zeros, torch.zeros_like(story_gates))
        return photos.split(len(batch)), story_gates, rows

    def _set_goal(self, rows: _Rows, photo: Tensor, story_gates: Tensor) -> _Rows:
        """Step the manager, and restart the worker."""
        gates = 4 * self._width
        for_manager, for_worker = photo.split([gates, gates + self._width], dim=1)
        recurrent = self.manager(torch.cat([rows.worker, rows.goal], dim=1))
        goal, cell = lstm_cell(story_gates + for_manager + recurrent, rows.manager_cell)
        constants, first = (for_worker + self.from_goal(goal)).split(gates, dim=1)
        return _Rows(rows.story, goal, cell, first.tanh(), torch.zeros_like(first), constants)
