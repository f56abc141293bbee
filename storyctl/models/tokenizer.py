"""The contract of a decoder's tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path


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
