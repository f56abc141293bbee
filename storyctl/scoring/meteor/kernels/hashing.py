"""64-bit hashes of words and phrases. A phrase of one word has that word's hash."""

from storyctl.scoring.meteor.kernels.jit import Pointer, kernel

# FNV-1a for bytes, and the first multiplier of MurmurHash3's finaliser, as signed integers.
_FNV_BASIS = 0xCBF29CE484222325 - 2**64
_FNV_PRIME = 0x100000001B3
_MULTIPLIER = 0xFF51AFD7ED558CCD - 2**64
_SPACE, _LINE_FEED = b" \n"


@kernel
def _scramble(value: int) -> int:
    value = (value ^ ((value >> 32) & 0xFFFFFFFF)) * _MULTIPLIER
    return value ^ ((value >> 32) & 0xFFFFFFFF)


@kernel
def extend_phrase(phrase: int, word: int) -> int:
    """The hash of a phrase with one more word. The empty phrase is 0."""
    return _scramble(phrase) ^ word


@kernel
def hash_each_line(text: Pointer, size: int, hashes: Pointer) -> int:
    lines, phrase, word = 0, 0, _FNV_BASIS
    for position in range(size):
        byte = text[position]
        if byte != _SPACE and byte != _LINE_FEED:
            word = (word ^ byte) * _FNV_PRIME
            continue
        phrase, word = extend_phrase(phrase, _scramble(word)), _FNV_BASIS
        if byte == _LINE_FEED:
            hashes[lines] = phrase
            lines, phrase = lines + 1, 0
    return lines
