"""Snowball's English stemmer (Porter2), with the rules that the Java program has.

Snowball 3 changed them, so a stemming library would move scores when it is upgraded.
"""

import re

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
