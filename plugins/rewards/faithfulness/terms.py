"""The words of a sentence: which of them name something, and what can support each."""

import hashlib
import re
import unicodedata
from functools import lru_cache
from importlib.metadata import version
from typing import NamedTuple

from nltk.stem.snowball import EnglishStemmer
from textblob.en import lexicon

from storyctl.api import tidy
from storyctl.text.sentences import STOP_WORDS
from storyctl_plugins.rewards.faithfulness.word_lists import ATTRIBUTES, NAMING, RELATIVES, TELLING

# Captions often leave out a colour or a number that is true.
_ATTRIBUTE_WEIGHT = 0.5
_TOKEN = re.compile(
    r"""(?P<opens>[.!?:"“(…]|``)
    | (?P<negated>\b[a-z]+\ ?n['’]t\b)
    | (?P<placing>(?<!the\ )\b(?:first|second|third|1st|2nd|3rd)[ -](?:place|prize)\b)
    | \[\w+\] | \w+""",
    re.VERBOSE | re.IGNORECASE,
)

_stem = lru_cache(maxsize=2**16)(EnglishStemmer().stem)


def _groups(listed: str) -> dict[str, str]:
    return {_stem(word): group.split()[0] for group in listed.split(";") for word in group.split()}


_RELATIVES, _ATTRIBUTES = _groups(RELATIVES), _groups(ATTRIBUTES)
_TELLING = frozenset(map(_stem, TELLING.split()))
# Not stemmed, because `festival` shares a stem with `festivities`, and `apartment` with `apart`.
_NAMING = frozenset(word + ending for word in NAMING.split() for ending in ("", "s"))


class Term(NamedTuple):
    """A word, in lower case. Words with the same `key` support each other in full.

    `weight` is how surely it names something, from 0 to 1, or None where no list or rule says. A
    word that `is_exact` gets no support from words that are merely like it.
    """

    word: str
    key: str
    weight: float | None
    is_exact: bool = False


@lru_cache(maxsize=2**16)
def terms_of(sentence: str) -> tuple[Term, ...]:
    """The sentence's words. It may be prose, or in VIST's tokens."""
    terms: list[Term] = []
    is_opening = True
    for token in _TOKEN.finditer(unicodedata.normalize("NFC", tidy(sentence))):
        written, word = token[0], token[0].lower()
        if token["placing"]:
            terms.append(Term(word, word.replace("-", " "), 1.0, is_exact=True))
        elif not token.lastgroup:
            terms.append(_term(written, is_opening=is_opening))
        is_opening = bool(token["opens"])
    return tuple(terms)


def rules_identity() -> str:
    """A hash of the lists and the libraries that `terms_of` depends on."""
    parts = [TELLING, NAMING, RELATIVES, ATTRIBUTES, version("nltk"), version("textblob")]
    return hashlib.sha256(" ".join("|".join(parts).split()).encode()).hexdigest()[:8]


def _term(written: str, *, is_opening: bool) -> Term:
    word = written.lower()
    stem = _stem(word)
    key = _RELATIVES.get(stem) or _ATTRIBUTES.get(stem) or stem
    has_capital = written[0].isupper() and not written.isupper()
    is_placeholder = word.startswith("[")
    if stem in _RELATIVES or is_placeholder or (has_capital and not is_opening):
        return Term(word, key, 1.0, is_exact=True)
    if word in _NAMING:
        return Term(word, key, 1.0)
    if word in STOP_WORDS or stem in _TELLING:
        return Term(word, key, 0.0)
    if stem in _ATTRIBUTES or word[0].isdigit():
        return Term(word, key, _ATTRIBUTE_WEIGHT, is_exact=True)
    if _is_name(word, has_capital=has_capital):
        return Term(word, key, 1.0, is_exact=True)
    return Term(word, key, None)


def _is_name(word: str, *, has_capital: bool) -> bool:
    """Whether a word is a name, where it opens a sentence or is in lower case."""
    tag = lexicon.get(word.capitalize())
    is_known_name = tag in ("NNP", "NNPS")
    if word in lexicon:
        return has_capital and is_known_name
    return is_known_name or (has_capital and tag is None)
