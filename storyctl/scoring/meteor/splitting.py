"""Splits text into words as the Java program does, with and without its `-norm`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

_LETTER = "A-Za-zÀ-ÖØ-öø-ž\u0400-\u0527\ua640-\ua66e\ua67e-\ua697\u1d00-\u1d7f"
_CONTROLS = "".join(map(chr, range(0x21)))
_LINE_BREAK = re.compile("[\t-\r\x1c-\x1e\x85\u2028\u2029]")
_WIDE_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_HAS_LETTER = re.compile(f"[{_LETTER}]")

# The comma and apostrophe rules consume a neighbour on each side, so two of them can compete for
# one space. Any other space parts pieces that can be rewritten, and remembered, on their own.
_PIECE_BOUNDARY = re.compile(" (?![,'`‘’])")

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (rf"[^0-9{_LETTER} .,\-'`‘’]|\.\.+", r" \g<0> "),
        ("([^0-9]),([^0-9])", r"\1 , \2"),
        ("([0-9]),([^0-9])", r"\1 , \2"),
        ("([^0-9]),([0-9])", r"\1 , \2"),
        ("[`‘’]", "'"),
        ("[“”]|''", ' " '),
        ("–", "-"),
        ("--", "-"),
        (f"([0-9{_LETTER}.])-([0-9{_LETTER}])", r"\1 \2"),
        (f"([^{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([^0-9{_LETTER}])'([{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([^{_LETTER}])", r"\1 ' \2"),
        (f"([{_LETTER}])'([{_LETTER}])", r"\1 '\2"),
        ("([0-9])'s", r"\1 's"),
    ]
]


def plain_words(text: str) -> list[str]:
    """Split at spaces. Case is kept."""
    return list(filter(None, _one_line(text).split(" ")))


def normalised_words(text: str, abbreviations: Mapping[str, bool]) -> list[str]:
    """Split off punctuation and lower-case.

    `abbreviations` keep their full stop: always if they map to true, or else before a number.
    """
    spaced = " ".join(filter(None, map(_space_out, _PIECE_BOUNDARY.split(_one_line(text)))))
    parts = f"{spaced} ".split(". ")
    for number, (part, following) in enumerate(pairwise(parts)):
        head, space, word = part.rpartition(" ")
        parts[number] = head + space + _settle_full_stop(word, following[:1], abbreviations)
    line = " ".join(parts)
    if not line.isascii():
        line = _WIDE_SPACE.sub(" ", line)
    return plain_words(line.lower())


def _one_line(text: str) -> str:
    """Read as spaces what would break the Java program's line protocol, and trim as it does."""
    if not text.isprintable():
        # The round trip replaces lone surrogates, which cannot be stemmed or hashed.
        text = _LINE_BREAK.sub(" ", text).encode(errors="replace").decode()
    return text.replace("|||", " ").strip(_CONTROLS)


@lru_cache(maxsize=2**16)
def _space_out(piece: str) -> str:
    if piece.isascii() and piece.removesuffix(".").isalnum():
        return piece
    piece = f" {piece} "
    for pattern, replacement in _REWRITES:
        piece = pattern.sub(replacement, piece)
    return " ".join(filter(None, piece.split(" ")))


def _settle_full_stop(word: str, following: str, abbreviations: Mapping[str, bool]) -> str:
    """Drop, keep or split off the dot after `word`; `following` starts the next token."""
    if not word.strip("."):
        return f"{word}."
    if "." in word and _HAS_LETTER.search(word):
        return word.replace(".", "")
    if "a" <= following <= "z" or abbreviations.get(word):
        return f"{word}."
    if word in abbreviations and "0" <= following <= "9":
        return f"{word}."
    return f"{word} ."
