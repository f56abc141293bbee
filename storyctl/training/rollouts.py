"""Stories that the decoder writes for itself to learn from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder, Sentences, TeacherForced
from storyctl.nn.policy import Policy
from storyctl.search.settings import SearchOptions
from storyctl.search.writer import write_stories
from storyctl.training.settings import RlOptions


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """Written stories. `inputs` is the row of the first batch that each answers.

    `sentences` close with the end token, and `texts` do not.
    """

    batch: Batch
    inputs: list[int]
    sentences: Sentences
    texts: list[tuple[str, ...]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each sentence's tokens, its end included."""
        return np.array([len(sentence) for story in self.sentences for sentence in story])

    @property
    def slots(self) -> NDArray[np.int64]:
        """For each sentence, a number shared by those at one input and position, counted from 0."""
        counts = dict(zip(self.inputs, map(len, self.sentences), strict=True))
        starts = np.cumsum([0, *counts.values()])
        return np.concatenate([starts[row] + np.arange(counts[row]) for row in self.inputs])


class Sampler:
    """Draws and rescores under one policy, without dropout."""

    def __init__(self, decoder: Decoder[Any], options: RlOptions) -> None:
        self._decoder, self._options = decoder, options
        tokenizer = decoder.tokenizer
        self._policy = Policy(
            temperature=options.temperature,
            banned=tuple(sorted(tokenizer.banned - {tokenizer.end})),
            end=tokenizer.end,
            min_length=options.min_length,
        )

    def draw(self, batch: Batch, names: Sequence[str], count: int, seed: int) -> Rollout:
        inputs = [row for row in range(len(batch)) for _ in range(count)]
        labels = [f"{name}/{number}" for name in names for number in range(count)]
        search = self._search(method="sample", temperature=self._options.temperature, seed=seed)
        return self._write(batch, inputs, search, labels)

    def greedy(self, batch: Batch) -> Rollout:
        search = self._search(method="greedy", block_ngrams=self._options.block_ngrams)
        return self._write(batch, list(range(len(batch))), search, None)

    def rollout_of(
        self, batch: Batch, inputs: list[int], stories: Sequence[Sequence[Sequence[int]]]
    ) -> Rollout:
        """`stories` hold no end tokens."""
        tokenizer = self._decoder.tokenizer
        return Rollout(
            batch=batch.take(inputs),
            inputs=inputs,
            sentences=[[(*sentence, tokenizer.end) for sentence in story] for story in stories],
            texts=[tuple(map(tokenizer.decode, story)) for story in stories],
        )

    def rescore(self, rollout: Rollout) -> TeacherForced:
        with without_dropout(self._decoder):
            return self._decoder(rollout.batch, rollout.sentences, self._policy)

    def was_chosen(self, rollout: Rollout) -> NDArray[np.bool_]:
        """False for each end token that the length limit forced, which earns and costs nothing."""
        lengths = rollout.lengths
        chosen = np.ones(lengths.sum(), dtype=bool)
        chosen[lengths.cumsum() - 1] = lengths <= self._options.max_length
        return chosen

    def _search(self, **choices: Any) -> SearchOptions:
        least, most = self._options.min_length, self._options.max_length
        return SearchOptions(min_length=least, soft_length=most, max_length=most, **choices)

    def _write(
        self, batch: Batch, inputs: list[int], search: SearchOptions, names: Sequence[str] | None
    ) -> Rollout:
        with without_dropout(self._decoder):
            found = write_stories(self._decoder, batch.take(inputs), search, names)
        return self.rollout_of(batch, inputs, [story.sentences for story in found])


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)
