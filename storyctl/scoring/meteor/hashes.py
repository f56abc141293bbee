"""The 64-bit hashes that stand for words and phrases in the tables."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from storyctl.scoring.meteor import native


def hash_lines(text: bytes) -> NDArray[np.int64]:
    """Hash the phrase on each line. What follows the last line break is ignored."""
    characters = np.frombuffer(text, np.uint8)
    hashes = np.empty(np.count_nonzero(characters == ord("\n")), np.int64)
    native.call("hash_lines", characters, len(characters), hashes)
    return hashes


def hash_words(words: Sequence[str]) -> NDArray[np.int64]:
    return hash_lines("\n".join([*words, ""]).encode())
