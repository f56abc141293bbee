"""Splits prose or tokenised text into sentences, with the word lists that this needs."""

import re

# English function words: those of NLTK's list of stop words, in VIST's tokens.
_BY_KIND = {
    "pronouns": "i me my myself we our ours ourselves you your yours yourself yourselves he him "
    "his himself she her hers herself it its itself they them their theirs themselves",
    "questions": "what which who whom when where why how",
    "determiners": "a an the this that these those all any both each few more most other some such "
    "no own same",
    "auxiliaries": "am is are was were be been being have has had having do does did doing can "
    "will should",
    "conjunctions": "and but if or because as until while nor so than",
    "prepositions": "of at by for with about against between into through during before after "
    "above below to from up down in out on off over under",
    "adverbs": "again further then once here there not only too very just now",
    "clitics": "'s 'd 'll 'm 're 've n't ca wo s t d ll m o re ve y ma",
    "negated": "don ain aren couldn didn doesn hadn hasn haven isn mightn mustn needn shan shouldn "
    "wasn weren won wouldn",
}
STOP_WORDS = frozenset(word for words in _BY_KIND.values() for word in words.split())


_ABBREVIATION = re.compile(
    r"(?:mr|mrs|ms|dr|prof|st|mt|ft|jr|sr|vs|lt|sgt|capt|col|gen|rev|[b-hj-z]|(?:[a-z]\.)+[a-z])\.",
    re.IGNORECASE,
)


def is_abbreviation(word: str) -> bool:
    """True for `Mr.`, `p.m.` and initials, except `I.` and `A.`, which more often end sentences."""
    return _ABBREVIATION.fullmatch(word) is not None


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
