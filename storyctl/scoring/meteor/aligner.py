"""Looks up each text's words, and hands batches of texts to the compiled alignment."""

import threading
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import native
from storyctl.scoring.meteor.layout import (
    COLUMNS,
    CONTENT,
    FUNCTION,
    MAX_CANDIDATES,
    MAX_WORDS,
    WORD,
    WORKSPACE,
)
from storyctl.scoring.meteor.native import hash_words
from storyctl.scoring.meteor.tables import Integers, Tables, load_tables
from storyctl.scoring.meteor.words import normalised_words, plain_words, stem

# Past this size the vocabulary starts afresh, so a long training cannot grow it for ever.
_MOST_REMEMBERED = 200_000

# WordNet's rules for finding a base form. The first that gives a listed word wins.
_ENDINGS = [
    ("s", ""),
    ("ses", "s"),
    ("xes", "x"),
    ("zes", "z"),
    ("ches", "ch"),
    ("shes", "sh"),
    ("men", "man"),
    ("ies", "y"),
    ("es", "e"),
    ("es", ""),
    ("ed", "e"),
    ("ed", ""),
    ("ing", "e"),
    ("ing", ""),
    ("er", ""),
    ("est", ""),
    ("er", "e"),
    ("est", "e"),
]
_ANY_ENDING = tuple(ending for ending, _ in _ENDINGS)

MAX_CHARACTERS = 20 * MAX_WORDS

_STARTING = threading.Lock()


class Vocabulary:
    """A cache of the record that the aligner needs for each word."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._rows: dict[str, int] = {}
        self._records = np.empty(0, WORD)

    def look_up(self, texts: list[list[str]]) -> NDArray[np.void]:
        """One `WORD` for each word of each text, end to end."""
        if len(self._rows) > _MOST_REMEMBERED:
            self._rows.clear()
        words = list(chain.from_iterable(texts))
        if new := list(set(words).difference(self._rows)):
            start, stop = len(self._rows), len(self._rows) + len(new)
            if stop > len(self._records):
                self._records = np.concatenate([self._records[:start], np.empty(stop, WORD)])
            self._records[start:stop] = self._describe(new)
            self._rows.update(zip(new, range(start, stop), strict=True))
        return self._records.take(np.fromiter(map(self._rows.get, words), np.intp, len(words)))

    def _describe(self, words: list[str]) -> NDArray[np.void]:
        tables = self._tables
        records = np.empty(len(words), WORD)
        records["hash"] = hashes = hash_words(words)
        spellings = [*map(_as_in_java, words)]
        records["spelling"] = [*map(_java_hash_code, spellings)]
        records["stem"] = [_java_hash_code(stem(spelling)) for spelling in spellings]
        records["word_class"] = [
            FUNCTION if word.lower() in tables.function_words else CONTENT for word in words
        ]
        records["synsets"][:, 0] = tables.lemmas.find(hashes)
        irregular = tables.irregular_forms.find(hashes)
        records["synsets"][:, 1] = np.where(irregular[:, 1:], irregular, self._regular_bases(words))
        return records

    def _regular_bases(self, words: list[str]) -> Integers:
        """The start and stop of the synsets of each word's base form, [N, 2]."""
        rows, guesses = [], []
        for row, word in enumerate(words):
            if len(word) > 2 and word.endswith(_ANY_ENDING) and not word.endswith("ss"):
                for ending, replacement in _ENDINGS:
                    if word.endswith(ending):
                        rows.append(row)
                        guesses.append(word.removesuffix(ending) + replacement)
        found = self._tables.lemmas.find(hash_words(guesses))
        listed = found[:, 1] > 0
        with_base, first = np.unique(np.array(rows, np.intp)[listed], return_index=True)
        bases = np.zeros((len(words), 2), np.int64)
        bases[with_base] = found[listed][first]
        return bases


def _as_in_java(word: str) -> str:
    """One character for each UTF-16 unit, so that an emoji is two."""
    if word.isascii():
        return word
    return "".join(map(chr, memoryview(word.encode("utf-16")[2:]).cast("H")))


def _java_hash_code(word: str) -> int:
    code = 0
    for unit in map(ord, word):
        code = (31 * code + unit) & 0xFFFFFFFF
    return code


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
