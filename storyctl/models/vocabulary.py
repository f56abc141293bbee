"""The contract of a decoder's tokenizer, and one of whole words learnt from the training text."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

from storyctl.errors import StoryctlError, counted
from storyctl.files.manifest import Manifest
from storyctl.options import Options
from storyctl.reporting import note, warn
from storyctl.text.preparation import tidy
from storyctl.text.vist import vist_tokens

_FILE = "vocabulary.json"
_SPECIALS = ("<start>", "<end>", "<unk>")
_USUAL_MIN_COUNT = 6
_MOST_UNKNOWN = 0.1


class Tokenizer(ABC):
    """Turns one sentence into ids below `size`, and back."""

    size: int

    start: int
    """Given to the first `step` of every sentence."""

    end: int
    """Ends a sentence."""

    banned: frozenset[int] = frozenset()
    """Never written, such as the unknown word."""

    closers: frozenset[int] = frozenset()
    """Marks such as the full stop, after which an over-long sentence is ended."""

    def closes(self, tokens: Sequence[int]) -> bool:
        """Whether these tokens, of which there is at least one, end in a sentence's last mark."""
        return tokens[-1] in self.closers

    def report_losses(self, sentences: Sequence[str]) -> None:  # noqa: B027
        """Say how much of a new run's training text `encode` will cut or not know, if any."""

    @abstractmethod
    def encode(self, sentence: str) -> list[int]:
        """The ids of a human sentence, without `start` or `end`."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """The text of ids that hold neither `start` nor `end`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what the decoder's `load_tokenizer` needs into `folder`, which exists."""


class VocabularyOptions(Options):
    """The options of decoders that learn a vocabulary of whole words."""

    min_count: int | None = Field(None, ge=1)
    """How often a word must occur to enter the vocabulary: by default 6, or less on small data."""
    max_words: int = Field(29, ge=1)
    """The most words that are kept of a training sentence."""


class _StoredVocabulary(Manifest):
    FORMAT: ClassVar[str] = "storyctl-vocabulary"
    VERSION: ClassVar[int] = 1

    words: list[str]


class Vocabulary(Tokenizer):
    """A tokenizer with one id for each word that is common enough in the training sentences."""

    start, end, unknown = range(len(_SPECIALS))
    banned = frozenset({start, unknown})

    def __init__(self, words: Sequence[str], *, max_words: int | None = None) -> None:
        self._words = [*_SPECIALS, *words]
        self._ids = {word: number for number, word in enumerate(words, start=len(_SPECIALS))}
        self._max_words = max_words
        self.size = len(self._words)
        self.closers = frozenset(self._ids[mark] for mark in ".!;" if mark in self._ids)

    @classmethod
    def fit(cls, sentences: Iterable[str], options: VocabularyOptions) -> Self:
        counts, _ = _count(tuple(sentences))
        least = options.min_count or _USUAL_MIN_COUNT
        # The usual threshold leaves a small dataset with little but "the" and "a".
        while options.min_count is None and _unknown_share(counts, least) > _MOST_UNKNOWN:
            least -= 1
        words = sorted((w for w in counts if counts[w] >= least), key=lambda w: (-counts[w], w))
        if not words:
            raise StoryctlError(
                f"No word occurs {counted(least, 'time')} or more in the training sentences.",
                hint="Check the sentences, or lower decoder.min_count.",
            )
        note(f"Vocabulary: {counted(len(words), 'word')} seen at least {counted(least, 'time')}.")
        return cls(words, max_words=options.max_words)

    @classmethod
    def load(cls, folder: Path, options: VocabularyOptions) -> Self:
        return cls(_StoredVocabulary.read(folder / _FILE).words, max_words=options.max_words)

    def save(self, folder: Path) -> None:
        _StoredVocabulary(words=self._words[len(_SPECIALS) :]).write(folder / _FILE, indent=0)

    def report_losses(self, sentences: Sequence[str]) -> None:
        counts, lengths = _count(tuple(sentences))
        words, unknown = counts.total(), sum(n for w, n in counts.items() if w not in self._ids)
        cut = sum(n for length, n in lengths.items() if length > (self._max_words or length))
        share = f"{unknown / max(1, words):.1%} of the training text is unknown to the vocabulary"
        if unknown > _MOST_UNKNOWN * words:
            warn(
                f"{share}, and can never be written. A new run with a lower decoder.min_count, "
                "and without --from, knows more of it."
            )
        else:
            note(f"{share}.")
        if cut:
            warn(
                f"Cut {cut:,} of {counted(len(sentences), 'training sentence')} at "
                f"{counted(self._max_words or 0, 'word')}. Raise decoder.max_words to keep more."
            )

    def encode(self, sentence: str) -> list[int]:
        words = vist_tokens(tidy(sentence))[: self._max_words]
        return [self._ids.get(word, self.unknown) for word in words]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._words[token] for token in tokens)


# A new run fits its vocabulary and then reports its losses on the same sentences.
@lru_cache(maxsize=1)
def _count(sentences: tuple[str, ...]) -> tuple[Counter[str], Counter[int]]:
    """How often each word occurs, and each length of sentence."""
    counts: Counter[str] = Counter()
    lengths: Counter[int] = Counter()
    for sentence in sentences:
        counts.update(words := vist_tokens(tidy(sentence)))
        lengths[len(words)] += 1
    return counts, lengths


def _unknown_share(counts: Counter[str], least: int) -> float:
    return sum(count for count in counts.values() if count < least) / max(1, counts.total())
