"""Turns prose into VIST's tokens, in lower case with punctuation and clitics split off, and back.

The rules are read off the pairs of `original_text` and `text` in the dataset, quirks included:
`fun..` and `town.they` stay whole, because the references have them so.
"""

import re
import string
from functools import lru_cache
from itertools import chain

from storyctl.text.sentences import is_abbreviation

_MARKS = frozenset(".!?,;")
_CLOSERS = frozenset(["''", "'", ")", "]", "}", ">"])
_TWO_WORDS = {
    "cannot": ("can", "not"),
    "gimme": ("gim", "me"),
    "gonna": ("gon", "na"),
    "gotta": ("got", "ta"),
    "lemme": ("lem", "me"),
    "wanna": ("wan", "na"),
}
_TYPOGRAPHY = str.maketrans(
    {"‘": "'", "’": "'", "“": " `` ", "”": " '' ", "…": "...", "—": "--", "\ufeff": None}
)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# VIST holds UTF-8 that was decoded as Windows-1252. Its "capitals" and "quotes" are neither.
_MISDECODED = re.compile(r"Ã[ƒ‚¢©]")
_CAPITAL = re.compile(r"[A-Z]")
_OPENING_QUOTE = re.compile(r'(?:^|(?<=[(\[{<]))"')
_ALWAYS_SPLIT = re.compile(
    r"( \[[a-z_]+\] | <[a-z_]+> | \.\.\. | -- | `` | ''(?!\w) | [,:](?!\d)"
    r" | [;@\#$%&?!()\[\]{}<>] )",
    re.VERBOSE,
)
_CLITIC = re.compile(r"(?<=[^'])(?:n't|'(?:s|m|d|ll|re|ve)?)$")
_LONGEST_CLITIC = 3


def vist_tokens(text: str) -> list[str]:
    """Bring prose to VIST's form. Text that is already in that form is only split at spaces."""
    words = text.split()
    tokens = list(chain.from_iterable(map(_word_tokens, words)))
    added = len(tokens) - len(words)
    if added and _is_tokenised(text, words, attached_stops=added):
        return words
    return _with_last_stop_split(tokens)


def _is_tokenised(text: str, words: list[str], *, attached_stops: int) -> bool:
    """Whether the text is in VIST's form already.

    A few real texts keep a stop on an ordinary word: `it was ok. we left .`
    """
    return (
        not _CAPITAL.search(text)
        and not _has_stop(words[-1])
        and attached_stops <= sum(word in _MARKS for word in words)
        and all(_pieces(word, split_stop=False) == [word] for word in words)
    )


def _with_last_stop_split(tokens: list[str]) -> list[str]:
    """Split off the text's last full stop, even from an abbreviation."""
    last = len(tokens) - 1
    while last > 0 and tokens[last] in _CLOSERS:
        last -= 1
    if tokens and _has_stop(tokens[last]):
        tokens[last : last + 1] = [*_without_clitics(tokens[last][:-1]), "."]
    return tokens


def _has_stop(word: str) -> bool:
    return len(word) > 1 and word[-1] == "." and word[-2] != "."


@lru_cache(maxsize=1 << 16)
def _word_tokens(word: str) -> tuple[str, ...]:
    if word.isascii() and word.isalpha():
        return _TWO_WORDS.get(word.lower(), (word.lower(),))
    return tuple(_pieces(word, split_stop=True))


def _pieces(word: str, *, split_stop: bool) -> list[str]:
    if _MISDECODED.search(word):
        word = word.translate(_ASCII_LOWER)
    else:
        word = word.lower().translate(_TYPOGRAPHY)
    word = _OPENING_QUOTE.sub(" `` ", word).replace('"', " '' ")
    tokens = []
    for piece in _ALWAYS_SPLIT.sub(r" \1 ", word).split():
        for part in _without_clitics(piece):
            if split_stop and _has_stop(part) and not is_abbreviation(part):
                tokens += [*_without_clitics(part[:-1]), "."]
            else:
                tokens.append(part)
    return tokens


def _without_clitics(word: str) -> list[str]:
    end = len(word)
    clitics = []
    while clitic := _CLITIC.search(word, max(0, end - _LONGEST_CLITIC), end):
        clitics.append(clitic[0])
        end = clitic.start()
    stem = word[:end]
    return [*_TWO_WORDS.get(stem, (stem,)), *reversed(clitics)]


_NAMES = """
    i monday tuesday wednesday thursday friday saturday sunday
    january february april june july august september october november december
    christmas easter halloween thanksgiving hanukkah santa claus jesus mr mrs dr
    african american asian british canadian chinese english european french german greek indian
    irish italian japanese korean mexican russian spanish
"""
_NAME = re.compile(rf"\b(?:{'|'.join(_NAMES.split())})\b")
_OPENING = re.compile(r"""(?:^|(?<=[.!?] ))(?<!\.\.\. )["(]?[a-z]""")
_JOINS = (
    (re.compile(r" (n't|'(?:s|m|d|ll|re|ve)|[.,!?;:%)]+|'')(?= |$)"), r"\1"),
    (re.compile(r"(?<=s) '(?= )"), "'"),
    (re.compile(r"(``|[($#]) "), r"\1"),
    (re.compile(r"``|''"), '"'),
    (re.compile(r"\bcan not\b"), "cannot"),
    (re.compile(r"\b(gon|wan) na\b"), r"\1na"),
)


def as_prose(sentence: str) -> str:
    """Turn a sentence in VIST's tokens into ordinary prose.

    `i ca n't wait .` becomes `I can't wait.` Text that has a capital is left as it is.

    Capitals return to a sentence's start, and to common days, months, feasts and nationalities.
    """
    if sentence != sentence.lower():
        return sentence
    for pattern, joined in _JOINS:
        sentence = pattern.sub(joined, sentence)
    sentence = _NAME.sub(lambda name: name[0].capitalize(), sentence)
    return _OPENING.sub(lambda opening: opening[0].upper(), sentence)
