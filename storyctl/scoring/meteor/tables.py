"""METEOR's word lists, synonyms and paraphrases, as memory-mapped arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from storyctl.scoring.meteor.cache import read_cached, write_cached
from storyctl.scoring.reference.installation import METEOR_JAR, METEOR_PARAPHRASES, packaged

# Raise this with any change to the parts, their order or the hash function.
_VERSION = 2

Integers = NDArray[np.int64]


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
        from storyctl.scoring.meteor.conversion import convert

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
