"""Word vectors in GloVe's or word2vec's text form, or word2vec's binary one. Any may be gzipped."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from storyctl.api import StoryctlError, note
from storyctl.files.text import cannot_read

WordVectors = dict[str, NDArray[np.float32]]

_HINT = "Each line must be a word and then its numbers, as in GloVe's text files."
_LONGEST_LINE = 1_000_000
_CHUNK = 2**22

# Where a word is, the word, and its numbers as text or as bytes.
_Entry = tuple[int, str, list[str] | bytes]


def check_word_vectors(path: Path) -> None:
    number, _, numbers = next(_entries(path), (1, "", []))
    _parsed(numbers, path, number)


def find_word_vectors(path: Path, words: Collection[str]) -> WordVectors:
    """The vectors of those of `words` that the file has. The file is streamed."""
    wanted, found = set(words), {}
    for number, word, numbers in _entries(path):
        if word in wanted and word not in found:
            found[word] = _parsed(numbers, path, number)
    return found


def read_word_vectors(path: Path, words: Sequence[str]) -> NDArray[np.float32]:
    """A row for each of `words`: zeros where the file lacks it."""
    if not (found := find_word_vectors(path, words)):
        raise StoryctlError(f"{path} has none of the vocabulary's words.", hint=_HINT)
    note(
        f"Word vectors: {path} has {len(found):,} of {len(set(words)):,} words; the rest are zero."
    )
    zeros = np.zeros_like(next(iter(found.values())))
    return np.stack([found.get(word, zeros) for word in words])


def _entries(path: Path) -> Iterator[_Entry]:
    try:
        with path.open("rb") as plain:
            file: Any = gzip.GzipFile(fileobj=plain) if plain.peek(2)[:2] == b"\x1f\x8b" else plain
            opening = file.read(4096)
            header = re.match(rb"([0-9]{1,9}) ([0-9]{1,6})\n", opening)
            # Text has no control characters but these, and a vector of floats soon has one.
            is_binary = path.name.endswith((".bin", ".bin.gz")) or re.search(b"[\0-\b]", opening)
            file.seek(header.end() if header and is_binary else 0)
            if header and is_binary:
                yield from _binary_entries(file, path, int(header[1]), int(header[2]))
            else:
                # The file is streamed, so its first bytes must tell the encoding, as in JSON.
                with io.TextIOWrapper(file, json.detect_encoding(opening), "replace") as text:
                    yield from _text_entries(text, path)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise StoryctlError(f"{path} is damaged or cut short.", hint="Download it again.") from None
    except OSError as error:
        raise cannot_read(path, error) from None


def _text_entries(file: IO[str], path: Path) -> Iterator[_Entry]:
    width = 0
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
        fields = [field for field in line.strip("\r\n").replace("\t", " ").split(" ") if field]
        is_header = not width and len(fields) == 2 and "".join(fields).isdigit()
        if not fields or is_header:
            continue
        width = width or len(fields) - 1
        if not width or len(fields) <= width:
            raise StoryctlError(f"{path}, line {number:,}: too few numbers.", hint=_HINT)
        # A few of GloVe's words hold spaces.
        yield number, " ".join(fields[:-width]), fields[-width:]


def _binary_entries(file: IO[bytes], path: Path, count: int, width: int) -> Iterator[_Entry]:
    held, start = b"", 0
    for number in range(1, count + 1):
        if len(held) - start < _LONGEST_LINE + 4 * width:
            held, start = held[start:] + file.read(_CHUNK + 4 * width), 0
        space = held.find(b" ", start)
        if space < 0 or (end := space + 1 + 4 * width) > len(held):
            raise StoryctlError(
                f"{path} ends at word {number:,} of {count:,}.", hint="Download it again."
            )
        yield (
            number,
            held[start:space].lstrip(b"\n").decode(errors="replace"),
            held[space + 1 : end],
        )
        start = end


def _parsed(numbers: list[str] | bytes, path: Path, place: int) -> NDArray[np.float32]:
    try:
        vector = (
            np.frombuffer(numbers, "<f4")
            if isinstance(numbers, bytes)
            else np.array(numbers, np.float32)
        )
    except ValueError:
        vector = np.empty(0, np.float32)
    if not len(vector) or not np.isfinite(vector).all():
        unit = "word" if isinstance(numbers, bytes) else "line"
        raise StoryctlError(f"{path}, {unit} {place:,}: this is not a word vector.", hint=_HINT)
    return vector
