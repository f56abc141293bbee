"""The manager-worker storyteller of Hu et al. 2020, arranged for speed.

`examples/plugin/storyctl_example/plain_manager_worker.py` is the same model, to read and to copy.

The manager's LSTM reads [story mean; photo; last worker state] and yields a goal. The worker's
reads [word; photo; goal]. Both input matrices are stored split by input, so that whatever stays
the same through a story or a sentence is multiplied once.

With a fusion, a photo is its regions as the last goal fuses them. The story mean has a zero goal.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    PLAIN,
    Affine,
    Batch,
    DecoderContext,
    PackedMatmul,
    Policy,
    RowDecoder,
    RowState,
    Sentences,
    TeacherForced,
    VocabularyOptions,
    autocast_dtype,
    lstm_cell,
    pack_sentences,
    packed_lstm,
    story_means,
    target_log_probs,
)


class ManagerWorkerOptions(VocabularyOptions):
    """The options of the `manager-worker` decoder."""

    embedding: int = Field(300, ge=1, le=16384)
    """The width of the word vectors."""
    hidden: int = Field(512, ge=1, le=16384)
    """The width of the two LSTMs."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """The dropout rate on the word vectors and the outputs, but never on cell states."""
    feature_dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout rate on the photos' features, which the paper does not have."""
    init_range: float = Field(0.1, gt=0)
    """The first weights are drawn uniformly between plus and minus this number."""


class State(NamedTuple):
    """What each row carries. `gate_bias` is the photo's and goal's share of the worker's gates."""

    story: Tensor
    goal: Tensor
    manager_cell: Tensor
    worker: Tensor
    worker_cell: Tensor
    gate_bias: Tensor


class _Photos(NamedTuple):
    """Rows index `rows` [B, S] and `story_gates` [B, 4H] by their `story`.

    `memory` is the fusion's, or else each photo's terms [P, 9H].
    """

    rows: Tensor
    story_gates: Tensor
    memory: Any


class _Shared(NamedTuple):
    photos: _Photos
    recurrent_matmul: PackedMatmul
    to_logits: PackedMatmul


SearchState = RowState[State, _Shared]


class ManagerWorker(RowDecoder[State, _Shared]):
    """A story decoder whose manager sets each sentence's goal, and whose worker writes it.

    Both are LSTMs (Hu et al. 2020). The manager reads each photo and the last sentence's state.
    """

    Options = ManagerWorkerOptions
    takes_regions = True
    tuned: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "decoder": {"hidden": 256},
        "mle": {"rate": 2e-3, "patience": 3},
        "search": {"block_ngrams": 2},
    }
    tuned_for: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]]] = {
        "reco": {
            "rl": {"rl_weight": 5, "temperature": 0.6, "rate": 2e-4, "epochs": 1},
            # Among one sentence's samples coherence varies far more, and would else decide alone.
            "reward": {
                "relevance": {"weight": 10},
                "expressiveness": {"weight": 20},
                "coherence": {"steps": 1000},
            },
        }
    }

    def __init__(self, options: ManagerWorkerOptions, context: DecoderContext) -> None:
        super().__init__(options, context)
        width = options.hidden
        fusion = context.fusion(width) if context.fusion else None
        features = fusion.width if fusion else context.streams["visual"].width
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
        # Added last, so that it keeps its own first weights.
        self.fusion = fusion
        self.streams = fusion.streams if fusion else self.streams

    def forward(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> TeacherForced:
        packed = pack_sentences(sentences, self.tokenizer.start, batch.mask.device)
        photos, rows = self._read_photos(batch)
        embedded = self.dropout(self.embedding(packed.inputs))
        words = embedded.split([sum(position.sizes) for position in packed.positions])
        states, weights = [], []
        for place, (position, word) in enumerate(zip(packed.positions, words, strict=True)):
            ended = rows.worker
            rows, attended = self._set_goal(rows, photos, place)
            weights.append(attended)
            hidden = packed_lstm(
                self.from_word(word),
                rows.gate_bias.index_select(0, position.rows),
                rows.worker.index_select(0, position.rows),
                self.worker.weight,
                position.sizes,
            )
            ended = ended.index_copy(0, position.rows, hidden.index_select(0, position.last))
            rows = rows._replace(worker=ended)
            states.append(hidden)
        outputs = self.dropout(torch.cat(states).tanh())
        found = target_log_probs(outputs, self.output.weight, packed.targets, packed.steps, policy)
        return TeacherForced(
            found[packed.restore],
            states=outputs.detach()[packed.restore],
            attention=None if weights[0] is None else torch.stack(weights, dim=1),
        )

    def start(self, batch: Batch) -> SearchState:
        photos, rows = self._read_photos(batch)
        precision = autocast_dtype(rows.goal)
        recurrent = torch.cat([self.from_word.weight, self.worker.weight])
        recurrent_matmul = PackedMatmul(recurrent, precision, packed_for=len(batch))
        to_logits = PackedMatmul(self.output.weight, precision, packed_for=len(batch))
        return RowState(rows, _Shared(photos, recurrent_matmul, to_logits))

    def next_sentence(self, state: SearchState) -> SearchState:
        rows, _ = self._set_goal(state.rows, state.shared.photos, state.position)
        return RowState(rows, state.shared, state.position + 1)

    def step(self, state: SearchState, tokens: Tensor) -> tuple[Tensor, SearchState]:
        rows, shared = state.rows, state.shared
        inputs = torch.cat([self.dropout(self.embedding(tokens)), rows.worker], dim=1)
        hidden, cell = lstm_cell(
            shared.recurrent_matmul(inputs).add_(rows.gate_bias), rows.worker_cell
        )
        logits = shared.to_logits(self.dropout(hidden.tanh()))
        return logits, replace(state, rows=rows._replace(worker=hidden, worker_cell=cell))

    def _read_photos(self, batch: Batch) -> tuple[_Photos, State]:
        if self.fusion is None:
            features = self.feature_dropout(batch.streams["visual"].mean())
            memory = self.from_photo(features)
        else:
            memory = self.fusion.prepare(batch.streams)
            every = torch.arange(len(batch.photos), device=batch.mask.device)
            no_goal = self.worker.weight.new_zeros(len(every), self._width)
            features = self.feature_dropout(self.fusion(memory, every, no_goal).context)
        story_mean = story_means(batch, features)
        story_gates, first = self.from_story(story_mean).split(4 * self._width, dim=1)
        zeros = torch.zeros_like(first)
        stories = torch.arange(len(batch), device=first.device)
        rows = State(stories, first.tanh(), zeros, zeros, zeros, torch.zeros_like(story_gates))
        return _Photos(batch.photo_rows, story_gates, memory), rows

    def _set_goal(self, rows: State, photos: _Photos, position: int) -> tuple[State, Any]:
        """Step the manager, and restart the worker. Any fusion's weights come second."""
        shown, weights = photos.rows[rows.story, position], None
        if self.fusion is None:
            photo = photos.memory.index_select(0, shown)
        else:
            context, weights = self.fusion(photos.memory, shown, rows.goal)
            photo = self.from_photo(self.feature_dropout(context))
        gates, story_gates = 4 * self._width, photos.story_gates.index_select(0, rows.story)
        for_manager, for_worker = photo.split([gates, gates + self._width], dim=1)
        recurrent = self.manager(torch.cat([rows.worker, rows.goal], dim=1))
        goal, cell = lstm_cell(story_gates + for_manager + recurrent, rows.manager_cell)
        gate_bias, first = (for_worker + self.from_goal(goal)).split(gates, dim=1)
        zeros = torch.zeros_like(first)
        return State(rows.story, goal, cell, first.tanh(), zeros, gate_bias), weights
