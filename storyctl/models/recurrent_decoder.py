"""A base for recurrent decoders, whose search state is tensors with one row a story."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from storyctl.models.batch import Batch
from storyctl.models.decoder import Decoder, Sentences, TeacherForced
from storyctl.models.policy import PLAIN, Policy

Rows = TypeVar("Rows", bound=tuple[Any, ...])
Shared = TypeVar("Shared")


@dataclass(frozen=True)
class RowState(Generic[Rows, Shared]):
    """A search state made of tensors with one row a story, beside whatever the rows share.

    `rows` is a named tuple of tensors. `position` counts the sentences begun.
    """

    rows: Rows
    shared: Shared
    position: int = 0


class RowDecoder(Decoder[RowState[Rows, Shared]]):
    """The base of the built-in decoders, which do their teacher forcing in `forward`."""

    @abstractmethod
    def forward(
        self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN
    ) -> TeacherForced: ...

    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        return self.forward(batch, sentences, policy).log_probs

    def select(self, state: RowState[Rows, Shared], rows: Tensor) -> RowState[Rows, Shared]:
        kind: Any = type(state.rows)
        return replace(state, rows=kind(*(part.index_select(0, rows) for part in state.rows)))

    def join(self, states: Sequence[RowState[Rows, Shared]]) -> RowState[Rows, Shared]:
        kind: Any = type(states[0].rows)
        parts = zip(*(state.rows for state in states), strict=True)
        return replace(states[0], rows=kind(*map(torch.cat, parts)))
