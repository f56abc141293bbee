"""Splits text into words, with and without `-norm`, and stems them, as the Java program does."""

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


# Snowball's English stemmer (Porter2), with the rules that the Java program has. Snowball 3 changed
# them, so a stemming library would move scores when it is upgraded.

_VOWELS = "aeiouy"
_VOWEL = re.compile("[aeiouy]")
_CONSONANT_Y = re.compile("^y|([aeiouy])y")
_SYLLABLE = "(?:[^aeiouy]*+[aeiouy]++[^aeiouy]|.*)"
_REGIONS = re.compile(f"(gener|commun|arsen|{_SYLLABLE}){_SYLLABLE}", re.DOTALL)
_SHORT_SYLLABLE = re.compile("[^aeiouy][aeiouy][^aeiouywxY]|[aeiouy][^aeiouy]")


def _rewrites(rules: str) -> dict[str, str]:
    """`old:new` pairs, or `old` alone for an ending that is dropped. The longest come first."""
    pairs = (rule.partition(":") for rule in rules.split())
    return {old: new for old, _, new in sorted(pairs, key=lambda pair: -len(pair[0]))}


_IRREGULAR = _rewrites(
    """skis:ski skies:sky dying:die lying:lie tying:tie idly:idl gently:gentl ugly:ugli early:earli
    only:onli singly:singl sky:sky news:news howe:howe atlas:atlas cosmos:cosmos bias:bias
    andes:andes"""
)
_NOT_INFLECTED = (
    "inning",
    "outing",
    "canning",
    "herring",
    "earring",
    "proceed",
    "exceed",
    "succeed",
)
_DOUBLES = ("bb", "dd", "ff", "gg", "mm", "nn", "pp", "rr", "tt")
_STEP_2 = _rewrites(
    """tional:tion enci:ence anci:ance abli:able entli:ent izer:ize ization:ize ational:ate
    ation:ate ator:ate alism:al aliti:al alli:al fulness:ful ousli:ous ousness:ous iveness:ive
    iviti:ive biliti:ble bli:ble ogi:og fulli:ful lessli:less li"""
)
_STEP_3 = _rewrites("tional:tion ational:ate alize:al icate:ic iciti:ic ical:ic ful ness ative")
_STEP_4 = _rewrites("al ance ence er ic able ible ant ement ment ent ism ate iti ous ive ize ion")
_STEPS = [(tuple(rules), rules) for rules in (_STEP_2, _STEP_3, _STEP_4)]
_ONLY_AFTER = {"ogi": "l", "li": "cdeghkmnrt", "ion": "st"}


def stem(word: str) -> str:
    """The word's stem. Case is kept, and a capital counts as a consonant."""
    if len(word) < 3 or word in _IRREGULAR:
        return _IRREGULAR.get(word, word)
    word, marked = word.removeprefix("'"), 0
    if "y" in word:
        word, marked = _CONSONANT_Y.subn(r"\1Y", word)
    regions = _REGIONS.match(word)
    r1, r2 = (regions.end(1), regions.end()) if regions else (len(word), len(word))
    word = _without_plural(word)
    if word not in _NOT_INFLECTED:
        word = _without_tense(word, r1)
        if len(word) > 2 and word[-1] in "yY" and word[-2] not in _VOWELS:
            word = f"{word[:-1]}i"
        word = _without_last_letter(_without_suffixes(word, r1, r2), r1, r2)
    return word.replace("Y", "y") if marked else word


def _without_plural(word: str) -> str:
    """Steps 0 and 1a."""
    if "'" in word:
        word = word.removesuffix(_first_ending(word, ("'s'", "'s", "'")))
    if word.endswith("sses"):
        return word[:-2]
    if word.endswith(("ied", "ies")):
        return word[:-2] if len(word) > 4 else word[:-1]
    if word.endswith("s") and not word.endswith(("us", "ss")) and _VOWEL.search(word[:-2]):
        return word[:-1]
    return word


def _without_tense(word: str, r1: int) -> str:
    """Step 1b."""
    ending = _first_ending(word, ("eedly", "eed", "edly", "ed", "ingly", "ing"))
    if not ending:
        return word
    rest = word.removesuffix(ending)
    if ending.startswith("eed"):
        return f"{rest}ee" if len(rest) >= r1 else word
    if not _VOWEL.search(rest):
        return word
    if rest.endswith(_DOUBLES):
        return rest[:-1]
    if rest.endswith(("at", "bl", "iz")) or (len(rest) == r1 and _ends_short(rest)):
        return f"{rest}e"
    return rest


def _without_suffixes(word: str, r1: int, r2: int) -> str:
    """Steps 2 to 4. Each tries only its longest ending."""
    for endings, rules in _STEPS:
        if ending := _first_ending(word, endings):
            rest = word.removesuffix(ending)
            region = r2 if rules is _STEP_4 or ending == "ative" else r1
            if len(rest) >= region and rest[-1] in _ONLY_AFTER.get(ending, rest):
                word = rest + rules[ending]
    return word


def _without_last_letter(word: str, r1: int, r2: int) -> str:
    """Step 5."""
    rest = word[:-1]
    if word.endswith("e") and (len(rest) >= r2 or (len(rest) >= r1 and not _ends_short(rest))):
        return rest
    return rest if word.endswith("ll") and len(rest) >= r2 else word


def _first_ending(word: str, endings: tuple[str, ...]) -> str:
    return next(filter(word.endswith, endings)) if word.endswith(endings) else ""


def _ends_short(word: str) -> bool:
    return _SHORT_SYLLABLE.fullmatch(word[-3:]) is not None
