"""Hands batches of texts to the compiled alignment."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import native
from storyctl.scoring.meteor.layout import COLUMNS, MAX_CANDIDATES, MAX_WORDS, WORKSPACE
from storyctl.scoring.meteor.splitting import normalised_words, plain_words
from storyctl.scoring.meteor.tables import load_tables
from storyctl.scoring.meteor.vocabulary import Vocabulary

MAX_CHARACTERS = 20 * MAX_WORDS

_STARTING = threading.Lock()


class Aligner:
    """Aligns hypotheses with references through the compiled kernels, and counts the matches."""

    def __init__(self) -> None:
        native.load()
        self._tables = load_tables()
        self._vocabulary = Vocabulary(self._tables)
        self._own = threading.local()
        self._in_use = threading.Lock()

    def count(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]], *, normalise: bool
    ) -> NDArray[np.float64]:
        """Align each hypothesis with each of its references: one row of `COUNTS` a pair."""
        texts = [
            self._split(text, normalise)
            for hypothesis, own in zip(hypotheses, references, strict=True)
            for text in (hypothesis, *own)
        ]
        text_starts = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        item_starts = np.cumsum([0, *(1 + len(own) for own in references)], dtype=np.int64)
        counts = np.zeros((len(texts) - len(hypotheses), COLUMNS))
        tables = self._tables
        with self._in_use:
            words = self._vocabulary.look_up(texts)
        if not hasattr(self._own, "workspace"):
            self._own.workspace = np.zeros(WORKSPACE.itemsize, np.uint8)
        done = native.call(
            "align_items",
            words,
            text_starts,
            item_starts,
            len(hypotheses),
            tables.synsets,
            tables.phrase_filters,
            tables.phrase_buckets,
            tables.phrases.keys,
            tables.phrases.ranges,
            tables.paraphrases,
            self._own.workspace,
            counts,
        )
        if done < len(hypotheses):
            raise StoryctlError(
                f"The text {_opening(hypotheses[done])} and one of its references match in more "
                f"than METEOR's limit of {MAX_CANDIDATES:,} ways.",
                hint="Both repeat the same words thousands of times: shorten one of them.",
            )
        return counts

    def _split(self, text: str, normalise: bool) -> list[str]:
        if len(text) > MAX_CHARACTERS:
            raise _too_long(text, len(text), MAX_CHARACTERS, "characters")
        words = (
            normalised_words(text, self._tables.abbreviations) if normalise else plain_words(text)
        )
        if len(words) > MAX_WORDS:
            raise _too_long(text, len(words), MAX_WORDS, "words")
        return words


def shared_aligner() -> Aligner:
    """The aligner of this process, made on first use."""
    with _STARTING:
        return _only_aligner()


_only_aligner = cache(Aligner)


def _too_long(text: str, size: int, limit: int, unit: str) -> StoryctlError:
    return StoryctlError(
        f"The text {_opening(text)} has {size:,} {unit}, over METEOR's limit of {limit:,}.",
        hint="Shorten it, or score without METEOR.",
    )


def _opening(text: str) -> str:
    return repr(f"{text[:40]}...")
