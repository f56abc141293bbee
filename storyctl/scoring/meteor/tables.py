"""METEOR's word lists, synonyms and paraphrases, as memory-mapped arrays.

They are converted once from the text tables that come with the Java program.
"""

import gzip
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from storyctl.errors import StoryctlError, first_line
from storyctl.reporting import progress
from storyctl.scoring.java import METEOR_JAR, METEOR_PARAPHRASES, REINSTALL_HINT, packaged
from storyctl.scoring.meteor.layout import BUCKET_BITS, MAX_SYNSETS
from storyctl.scoring.meteor.native import hash_lines, hash_words, read_cached, write_cached

# Raise this with any change to the parts, their order or the hash function.
_VERSION = 2

Integers = NDArray[np.int64]

_BLOCK_BYTES = 2**20
_MEGABYTE = 2**20


@dataclass(frozen=True)
class Directory:
    """A look-up table from hashes to ranges of another array.

    It holds sorted hashes, and for each in turn the start and the stop of its values.
    """

    keys: Integers
    ranges: Integers

    def find(self, hashes: Integers) -> Integers:
        """The start and stop of each hash's values, [N, 2]: both 0 if it is not listed."""
        rows = np.minimum(np.searchsorted(self.keys, hashes), len(self.keys) - 1)
        return self.ranges.reshape(-1, 2)[rows] * (self.keys[rows] == hashes)[:, None]


@dataclass(frozen=True)
class Tables:
    """METEOR's English resources: function words, abbreviations, synonyms and paraphrases."""

    function_words: frozenset[str]
    abbreviations: dict[str, bool]
    """False for those that are abbreviations only before a number."""
    lemmas: Directory
    irregular_forms: Directory
    synsets: Integers
    """The values of `lemmas` and `irregular_forms`. An irregular form has those of its bases."""
    phrases: Directory
    phrase_buckets: Integers
    """The first row of `phrases` for each value of a hash's leading bits."""
    phrase_filters: Integers
    """For each bucket, bit `key % 64` of each of its keys, which turns most other hashes away."""
    paraphrases: Integers
    """The values of `phrases`, which are hashes too."""


def load_tables() -> Tables:
    """Map the cached tables, converting pycocoevalcap's first if need be."""
    jar, paraphrases = packaged(METEOR_JAR), packaged(METEOR_PARAPHRASES)
    name = f"tables-{_VERSION}-{jar.stat().st_size:x}-{paraphrases.stat().st_size:x}.bin"
    content = read_cached(name)
    if content is None:
        content = _join(convert(jar, paraphrases))
        write_cached(name, content)
    parts = iter(_split(content))
    return Tables(
        function_words=frozenset(_words(next(parts))),
        abbreviations=dict.fromkeys(_words(next(parts)), True)
        | dict.fromkeys(_words(next(parts)), False),
        lemmas=Directory(next(parts), next(parts)),
        irregular_forms=Directory(next(parts), next(parts)),
        synsets=next(parts),
        phrases=Directory(next(parts), next(parts)),
        phrase_buckets=next(parts),
        phrase_filters=next(parts),
        paraphrases=next(parts),
    )


def _join(parts: list[Integers]) -> memoryview:
    """One array: the number of parts, where each ends, and the parts."""
    ends = np.cumsum([len(part) for part in parts])
    return np.concatenate([[len(parts)], ends, *parts], dtype=np.int64).data


def _split(content: memoryview) -> list[Integers]:
    numbers = np.frombuffer(content, np.int64)
    count = numbers[0]
    return np.split(numbers[count + 1 :], numbers[1:count])


def _words(code_points: Integers) -> list[str]:
    return "".join(map(chr, code_points)).split()


def convert(jar: Path, paraphrases: Path) -> list[NDArray[np.int64]]:
    """The arrays behind the fields of `Tables`, in their order."""
    try:
        with zipfile.ZipFile(jar) as archive:
            parts = [*_word_lists(archive), *_synonyms(archive)]
        return parts + _paraphrases(paraphrases)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise StoryctlError(
            f"Cannot read METEOR's tables in {jar.parent}: {first_line(error)}.",
            hint=REINSTALL_HINT,
        ) from error


def _word_lists(archive: zipfile.ZipFile) -> list[NDArray[np.int64]]:
    lines = _lines(archive, "nonbreaking/english.prefixes")
    prefixes = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    return [
        _code_points(_lines(archive, "function/english.words")),
        _code_points(word for word, *marks in prefixes if "#NUMERIC_ONLY#" not in marks),
        _code_points(word for word, *marks in prefixes if "#NUMERIC_ONLY#" in marks),
    ]


def _synonyms(archive: zipfile.ZipFile) -> list[NDArray[np.int64]]:
    own = dict(_line_pairs(archive, "synonym/english.synsets"))
    inherited: dict[str, list[str]] = {}
    for base, forms in _line_pairs(archive, "synonym/english.exceptions"):
        for form in forms.split():
            inherited.setdefault(form, []).append(own.get(base, ""))
    listings = [*own.values(), *map(" ".join, inherited.values())]
    sizes = [len(listing.split()) for listing in listings]
    if max(sizes) > MAX_SYNSETS:
        raise ValueError(f"a word has over {MAX_SYNSETS} synsets")
    starts = np.cumsum([0, *sizes])
    return [
        *_directory(hash_words([*own]), starts[: len(own) + 1]),
        *_directory(hash_words([*inherited]), starts[len(own) :]),
        np.fromstring(" ".join(listings), np.int64, sep=" "),
    ]


def _paraphrases(path: Path) -> list[NDArray[np.int64]]:
    phrases, starts, paraphrases = [], [], []
    entries = 0
    previous = np.int64(0)
    for block in _entries(path):
        # A phrase's entries are next to each other, in an order that decides ties.
        changes = np.flatnonzero(np.diff(block[:, 0], prepend=previous))
        phrases.append(block[changes, 0])
        starts.append(entries + changes)
        paraphrases.append(block[:, 1].copy())
        entries, previous = entries + len(block), block[-1, 0]
    keys, ranges = _directory(np.concatenate(phrases), np.concatenate([*starts, [entries]]))
    buckets = (keys >> (64 - BUCKET_BITS)) + 2 ** (BUCKET_BITS - 1)
    filters = np.zeros(2**BUCKET_BITS, np.int64)
    np.bitwise_or.at(filters, buckets, 1 << (keys & 63))
    first_rows = np.searchsorted(buckets, np.arange(2**BUCKET_BITS + 1))
    return [keys, ranges, first_rows, filters, np.concatenate(paraphrases)]


def _entries(path: Path) -> Iterator[NDArray[np.int64]]:
    """The hashes of each phrase and its paraphrase, in blocks of [N, 2]."""
    megabytes = path.stat().st_size // _MEGABYTE
    with (
        path.open("rb") as packed,
        gzip.open(packed) as file,
        progress("Indexing METEOR's paraphrases (first run only)", megabytes) as task,
        ThreadPoolExecutor(1) as unpacker,
    ):
        shown, ahead = 0, unpacker.submit(_whole_lines, file)
        rest = np.empty(0, np.int64)
        while text := ahead.result():
            task.advance(packed.tell() // _MEGABYTE - shown)
            shown, ahead = packed.tell() // _MEGABYTE, unpacker.submit(_whole_lines, file)
            # An entry is three lines, the first a probability that METEOR does not use.
            hashes = np.concatenate([rest, hash_lines(text)])
            whole, rest = np.split(hashes, [len(hashes) // 3 * 3])
            if len(whole):
                yield whole.reshape(-1, 3)[:, 1:]
    if len(rest):
        raise ValueError("the last paraphrase is cut short")


def _whole_lines(file: gzip.GzipFile) -> bytes:
    return file.read(_BLOCK_BYTES) + file.readline()


def _directory(
    hashes: NDArray[np.int64], starts: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The fields of a `Directory`, given where each key's values start and where the last stop."""
    keys, order = np.unique(hashes, return_index=True)
    if len(keys) < len(hashes):
        raise ValueError("a word or phrase is listed in two places")
    return keys, np.column_stack([starts[order], starts[order + 1]]).ravel()


def _lines(archive: zipfile.ZipFile, name: str) -> list[str]:
    return archive.read(name).decode().splitlines()


def _line_pairs(archive: zipfile.ZipFile, name: str) -> Iterable[tuple[str, str]]:
    lines = _lines(archive, name)
    return zip(lines[::2], lines[1::2], strict=True)


def _code_points(words: Iterable[str]) -> NDArray[np.int64]:
    return np.array([*map(ord, " ".join(words))], np.int64)
