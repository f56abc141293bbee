"""VIST's token form, turned back into ordinary prose."""

import re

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
