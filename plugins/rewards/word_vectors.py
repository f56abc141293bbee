"""Word vectors in GloVe's or word2vec's text form: a word and its numbers on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from storyctl.api import StoryctlError, note
from storyctl.files.text import unicode_encoding

_HINT = "Each line must be a word and then its numbers, as in GloVe's text files."
_LONGEST_LINE = 1_000_000


def check_word_vectors(path: Path) -> None:
    number, _, numbers = next(_entries(path), (1, "", []))
    _parsed(numbers, path, number)


def read_word_vectors(path: Path, words: Sequence[str]) -> NDArray[np.float32]:
    """A row for each of `words`: zeros where the file, which is streamed, lacks it."""
    wanted, found = set(words), {}
    for number, word, numbers in _entries(path):
        if word in wanted and word not in found:
            found[word] = _parsed(numbers, path, number)
    if not found:
        raise StoryctlError(f"{path} has none of the vocabulary's words.", hint=_HINT)
    note(f"Word vectors: {path} has {len(found):,} of {len(wanted):,} words; the rest are zero.")
    zeros = np.zeros_like(next(iter(found.values())))
    return np.stack([found.get(word, zeros) for word in words])


def _entries(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    width = 0
    try:
        with path.open("rb") as opening:
            encoding = unicode_encoding(opening.read(4))
        with path.open(encoding=encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
                fields = [
                    field for field in line.strip("\r\n").replace("\t", " ").split(" ") if field
                ]
                is_header = not width and len(fields) == 2 and "".join(fields).isdigit()
                if not fields or is_header:
                    continue
                width = width or len(fields) - 1
                if not width or len(fields) <= width:
                    raise StoryctlError(f"{path}, line {number:,}: too few numbers.", hint=_HINT)
                # A few of GloVe's words hold spaces.
                yield number, " ".join(fields[:-width]), fields[-width:]
    except OSError as error:
        raise StoryctlError(
            f"Cannot read {path}: {error.strerror}.", hint="Check the path."
        ) from None


def _parsed(numbers: list[str], path: Path, line: int) -> NDArray[np.float32]:
    try:
        vector = np.array(numbers, dtype=np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if not len(vector) or not np.isfinite(vector).all():
        raise StoryctlError(f"{path}, line {line:,}: this is not a word vector.", hint=_HINT)
    return vector
