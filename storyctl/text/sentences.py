"""Splits prose or tokenised text into sentences."""

import re

from storyctl.text.abbreviations import is_abbreviation
from storyctl.text.stop_words import STOP_WORDS

_MARKS = ".!?"
_CLOSERS = "\"'”’)]}"
_OPENERS = "\"'`“‘([{"
# A lone straight quote is left out: it may as well open the next sentence.
_TRAILERS = _MARKS + _CLOSERS.replace('"', "")
_BEFORE_A_NAME = re.compile(r"(?:mr|mrs|ms|dr|prof|vs|e\.g|i\.e)\.", re.IGNORECASE)
_BEFORE_A_NUMBER = re.compile(
    r"(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|no|nos|vol|fig|approx|rte|hwy)\.",
    re.IGNORECASE,
)
# These end a sentence as often as not.
_EITHER_WAY = re.compile(
    r"(?:etc|inc|ltd|co|corp|bros|dept|ave|blvd|rd|approx|lbs?|oz|hrs?|mins?|yrs?|[ap]\.m)\.",
    re.IGNORECASE,
)
_AFTER_A_TIME = re.compile(r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|[A-Z]{2,4}")
_OPENING_WORDS = STOP_WORDS - {"will", "don", "ma"} | {"everyone", "later", "next", "finally"}


def split_sentences(text: str, *, look_ahead: bool = True) -> list[str]:
    """Split after `.`, `!` and `?`. Joined by spaces, the sentences give back the text's words.

    Closing quotes and further marks stay with their sentence, and an ellipsis ends none. After an
    abbreviation or a quotation the next word decides. Without `look_ahead`, a quotation's mark
    always ends one, and `Mr.`, `p.m.` or an initial never does.
    """
    sentences: list[list[str]] = []
    ended = True
    in_quotes = False
    words, has_capitals = text.split(), text != text.lower()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        trails = not word.strip(_TRAILERS) or (word == '"' and in_quotes)
        if ended and trails and sentences:
            sentences[-1].append(word)
        else:
            if ended:
                sentences.append([])
            sentences[-1].append(word)
            ended = _ends_sentence(word)
            if look_ahead and following and (ended or word.endswith(".")):
                ended = _ends_before(word, following, ended, has_capitals=has_capitals)
        in_quotes ^= word.count('"') % 2 == 1
    return [" ".join(words) for words in sentences]


def _ends_sentence(word: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    if not bare.endswith("."):
        return bare.endswith(("!", "?"))
    if bare.endswith("..."):
        return False
    return bare != word or not is_abbreviation(bare.lstrip(_OPENERS))


def _ends_before(word: str, following: str, usually: bool, *, has_capitals: bool) -> bool:
    """Whether a sentence ends at `word`, given the word after it and what it `usually` does."""
    word, start = word.lstrip(_OPENERS), following.lstrip(_OPENERS.replace("[", ""))
    if _BEFORE_A_NAME.fullmatch(word) or (_BEFORE_A_NUMBER.fullmatch(word) and start[:1].isdigit()):
        return False
    if not has_capitals:
        return usually
    if word.endswith(tuple(_CLOSERS)):
        return not start[:1].islower()
    first = re.split(r"['’,;:!?]", start)[0]
    if _EITHER_WAY.fullmatch(word):
        is_dated = word.lower().endswith(".m.") and _AFTER_A_TIME.fullmatch(first.rstrip("."))
        return (start[:1].isupper() or start[:1] == "[") and not is_dated
    return usually or (
        is_abbreviation(word) and first.istitle() and first.lower() in _OPENING_WORDS
    )
