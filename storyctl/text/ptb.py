"""COCO's tokens without Java: Stanford's PTBTokenizer, lower-cased, with punctuation removed.

The rules are version 3.4.1's, checked against the jar. At each position the longest match wins, and
the earlier rule on a tie. A rule's first group, if it has one, is the token; what follows is
context, which counts towards the length.

Brackets become `-lrb-` and the like, emoji are dropped, and `1 1/2` is one token, as in Java. Five
cases differ from the jar. A word of over 300 characters is cut into pieces. The vowel signs of some
scripts, such as Bengali and Tamil, are dropped. The Arabic decimal separator splits a number.
Letters that are newer than Java's Unicode tables are kept. A text that ends in an initial always
keeps its full stop: pycocoevalcap gives Java all texts as one file, so there the next text decides,
while here the order of texts cannot change a score.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache


@dataclass(frozen=True)
class Rule:
    """One shape of token: the pattern that matches it, and how the match is then spelt."""

    pattern: re.Pattern[str]
    spell: Callable[[str], str]


def _any_of(words: str) -> str:
    return f"(?i:{'|'.join(sorted(words.split(), key=len, reverse=True))})"


def _capitalised(words: str) -> str:
    return "(?:" + "|".join(f"{word[0]}(?i:{word[1:]})" for word in words.split()) + ")"


# Java's letters end with the basic plane, and exclude the fractions and superscripts in `\w`.
_LETTER = r"[^\W\d_²³¹¼-¾\u2070-\u209f\u2150-\u2bff\u3200-\u32ff\U00010000-\U0010ffff]"
_ALNUM = r"[^\W_²³¹¼-¾\u2070-\u209f\u2150-\u2bff\u3200-\u32ff\U00010000-\U0010ffff]"
_MARK = r"[\xad\u02c2-\u036f\u0591-\u05bd\u064b-\u065e\u0900-\u0903\u093c-\u094e\u0e31-\u0e3a]"
_WORD_LETTER = rf"(?:{_LETTER}|{_MARK}|&[aeiouAEIOU](?i:acute|grave|uml);)"
_WORD_PART = rf"{_WORD_LETTER}(?:{_WORD_LETTER}|\d)*+"
_WORD = rf"{_WORD_PART}(?:[.!?]{_WORD_PART})*+"

_APOSTROPHE = r"(?:['’\x92]|(?i:&apos;))"
_ANY_APOSTROPHE = r"(?:['’\x92`‘‛\x91]|(?i:&apos;))"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = rf"[nN]{_ANY_APOSTROPHE}[tT]"
_ELISION = rf"(?:[dDoOlL]{_ANY_APOSTROPHE}{_ALNUM})?"
_COMPOUND = rf"{_ELISION}{_ALNUM}+(?:[-_\u058a\u2010\u2011]{_ELISION}{_ALNUM}+)*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:-(?:{_INITIALS}+\.|[A-Za-z0-9\xad]+))+"
_COMPANY = r"[A-Z]++(?:(?:(?i:&amp;)|[+&])[A-Z]+)+"
_SLASHED_PART = r"[A-Za-z0-9]++(?:-[A-Za-z]++){0,2}"
_TAG_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*+"
_TAG = (
    rf"<(?:[!?][A-Za-z-][^>\n]*+|/{_TAG_NAME}"
    rf"""|{_TAG_NAME}(?: {_TAG_NAME}(?: ?= ?(?:'[^'\n]*+'|"[^"\n]*+"))?)*+ ?/?) ?>"""
)
_URL_END = r'[^\s"<>|.!?(){},-]'
_URL_PATH = rf'(?:/[^\s"<>|()]+{_URL_END})?'

# These may also end a sentence, so they keep their stop even when a letter follows at once.
_CLOSING_ABBREVIATION = "|".join(
    [
        _any_of(
            r"""jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
            ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev
            okla penn tenn va vt wis wisc wyo assn bancorp bhd bros co corp cos inc intl ltd plc
            sys univ bldg blvd rd rt sq al esq est etc ext jr seq sr tel ph\.d ed\.d"""
        ),
        _capitalised("Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"),
        "(?i:pp?t)[ey][sS]?",
    ]
)
_TITLE = "[mM][ft][gG]|" + _any_of(
    """adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr
    drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt
    natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts treas vs
    wm"""
)
_BEFORE_NUMBER = _any_of("art ca fig figs no nos op pp prop")
_SENTENCE_OPENER = _capitalised(
    r"""A About According Additionally After An As At But Earlier He Her Here However If In It
    Last Many More Mr\. Ms\. Now Once One Other Our She Since So Some Such That The Their Then
    There These They This We What When While Yet You"""
)
_EXTENSION = _any_of(
    """bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf
    php pl png ppt ps py sql tar txt wav x xml zip"""
)
TWO_WORDS = "cannot gimme gonna gotta lemme wanna"

_SYMBOL = (
    r"[+%&~^|\\=<>/\xa1\xa5-\xa9\xac\xae-\xb4\xb6-\xb9\xbf\xd7\xf7\u037e\u0387\u060c\u061b\u061f"
    r"\u0964\u0965\u0e3f\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u20a4"
    r"\u2100-\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff0f\uff1a-\uff20"
    r"\uff3b-\uff40\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6]"
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_SIGNS = {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_SIGNS |= dict.fromkeys("\x80¤₠€", "$")
_QUOTES = str.maketrans(
    dict.fromkeys("\x91‘‛‹", "`")
    | dict.fromkeys("\x92’›", "'")
    | dict.fromkeys("\x93«“", "``")
    | dict.fromkeys("\x94»”", "''")
)
# Java holds a token such as `1 1/2` together with a no-break space.
_JOINED = str.maketrans({" ": "\xa0", "(": "-lrb-", ")": "-rrb-"})


def _as_written(token: str) -> str:
    return token


def _dropped(token: str) -> str:
    return ""


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _with_plain_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _with_plain_ampersands(token: str) -> str:
    return token.lower().replace("&amp;", "&")


def _joined(token: str) -> str:
    return token.translate(_JOINED)


def _rule(pattern: str, spell: Callable[[str], str] = _as_written) -> Rule:
    return Rule(re.compile(pattern, re.DOTALL), spell)


def compile_rules() -> list[Rule]:
    """Compile the rules. That takes a while, so importing this module does not do it."""
    return [
        _rule(r"[cC]\+\+|[cCfF]#"),
        _rule(rf"(?={_any_of(TWO_WORDS)})(...)(?i:not|..)"),
        _rule(r"('[tT])(?i:is|was)"),
        _rule(_TAG, lambda tag: tag.replace(" ", "\xa0")),
        _rule(r"&(?i:md|mdash|ndash);|[\x96\x97–—―]", _dropped),
        _rule(r"(?i:&amp;)", _with_plain_ampersands),
        _rule(r"&(?:(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq)|#[0-9]+);"),
        # Words and their clitics
        _rule(rf"({_WORD}){_CLITIC}", _without_soft_hyphens),
        _rule(rf"([A-Za-z\xad]*[A-MO-Za-mo-z]\xad*){_NEGATION}", _without_soft_hyphens),
        _rule(_WORD, _without_soft_hyphens),
        # Words with an apostrophe of their own
        _rule(rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)"),
        _rule(rf"(?i:dunkin|somethin|ol|[ldj]){_APOSTROPHE}"),
        _rule(rf"[A-HJ-XZn]{_ANY_APOSTROPHE}{_LETTER}{{2,}}"),
        _rule(rf"{_LETTER}{{2,}}+(?<=[aeiouyAEIOUY]){_ANY_APOSTROPHE}[aeiouA-Z]{_LETTER}*"),
        _rule(_any_of(r"cont'd\. nor'easter c'mon e'er s'mores ev'ry li'l nat'l")),
        _rule(rf"[oO]{_ANY_APOSTROPHE}[oO]"),
        _rule(rf"([yY]{_APOSTROPHE}){_LETTER}"),
        # Addresses
        _rule(rf'(?i:https?)://[^\s"<>|(){{}}]+{_URL_END}'),
        _rule(rf'(?i:www)\.(?:[^\s"<>|.!?(){{}},]++\.)+[a-zA-Z]{{2,4}}{_URL_PATH}'),
        _rule(rf"""(?:[^\s"`'<>|.!?(){{}},-_$]++\.)+(?i:com|net|org|edu){_URL_PATH}"""),
        _rule(
            r'(?:<|&lt;)?[a-zA-Z0-9][^\s"<>|(){}]*@'
            r'(?:[^\s"<>|(){}.]++\.)*[^\s"<>|(){}.]+>?'
        ),
        _rule(rf"@[a-zA-Z_][a-zA-Z_0-9]*|#{_WORD_LETTER}+"),
        _rule(rf"({_CLITIC}|{_NEGATION})[^A-Za-z]", _with_plain_quotes),
        # Numbers
        _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
        _rule(r"[-+]?(?:\d*+(?:[.:,\xad]\d+)+|\d+)", _without_soft_hyphens),
        _rule(r"[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
        _rule(r"(?:\d{1,4}[- ])?\d{1,4}(?:\\?/|⁄)\d{1,4}", _joined),
        _rule(f"[{''.join(_SIGNS)}]", _SIGNS.__getitem__),
        _rule(
            rf"(?i:-[lr][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls)|cap{_APOSTROPHE}n"
            rf"|c{_APOSTROPHE}est)",
            _with_plain_ampersands,
        ),
        _rule(rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}"),
        _rule(r"[A-Z]*+\$|#+"),
        # Full stops that belong to their word
        _rule(rf"({_BEFORE_NUMBER}\.) ?\d"),
        _rule(rf"([A-Za-z])\. (?:{_SENTENCE_OPENER}|{_TAG})\s"),
        _rule(rf"((?:{_CLOSING_ABBREVIATION})\.).."),
        _rule(rf"(?:{_TITLE})\."),
        _rule(rf"{_INITIALS}*\."),
        _rule(rf"({_APOSTROPHE}[0-9][0-9])\s"),
        _rule(rf"({_ALNUM}++(?:\.{_ALNUM}++)*\.{_EXTENSION})[\s.?!,]"),
        _rule(rf"({_WORD}\.)[,;:、]", _without_soft_hyphens),
        _rule(
            r"(?:\([0-9]{2,3}\) ?|(?:\+\+?)?(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ])"
            r"[0-9]{3,4}[- ]?[0-9]{3,5}"
            r"|(?:(?:\+\+?)?[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}",
            _joined,
        ),
        # Faces and punctuation
        _rule(r'"|(?i:&quot;|&nbsp;)', _dropped),
        _rule(r"(?i:&lt;)", lambda _: "<"),
        _rule(r"(?i:&gt;)", lambda _: ">"),
        _rule(r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]", _joined),
        _rule(r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)", _joined),
        _rule(r"\([\^x=~<>']-[\^x=~<>'`]\)", _joined),
        _rule(r"[()\[\]{}]", _BRACKETS.__getitem__),
        _rule(r"-{5,}"),
        _rule(r"-+|\.{3,5}|(?:\. ){2,4}\.|…", _dropped),
        _rule(r"@+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>"),
        # Compounds
        _rule(rf"({_HYPHENATED}\.)[,;:、]", _without_soft_hyphens),
        _rule(_HYPHENATED, _without_soft_hyphens),
        _rule(rf"((?>{_COMPOUND})\.)[,;:、]"),
        _rule(_COMPOUND),
        _rule(rf"({_COMPANY}\.)[,;:、]", _with_plain_ampersands),
        _rule(_COMPANY, _with_plain_ampersands),
        # Quotes
        _rule(r"(')[A-Za-z]\S", _dropped),
        _rule(f"{_CLITIC}|{_NEGATION}", _with_plain_quotes),
        _rule(r"''?|(?i:&apos;)|[`‘-‟\x91-\x94‹›«»]{1,2}", _with_plain_quotes),
        _rule(_SYMBOL),
    ]


# pycocoevalcap also lists `-LRB-` and its kin, but in capitals, so brackets survive as `-lrb-`.
PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

# Rules see no further than this, which keeps the time linear on any input.
LONGEST_TOKEN = 300

_TWO_WORDS = frozenset(TWO_WORDS.split())
_PLAIN_WORD = re.compile(r"([A-Za-z]+)(?:[,;:]?\s)")
# What a rule may do across a space: `1 1/2`, `No. 5`, `plan B. The`, `<a href>`, `. . .5`.
_SPANS_A_SPACE = re.compile(r"[\d.)<](?:(?<=<)| \d| \.\S|(?<=[A-Za-z]\.)(?<![A-Za-z]{2}\.) [A-Z])")

_rules = cache(compile_rules)


def ptb_tokens(text: str) -> list[str]:
    """The tokens that pycocoevalcap's `PTBTokenizer` gives for this text on its own.

    As there, a token that spans a space, such as `1 1/2`, holds a no-break space instead.
    """
    words = text.split()
    line = " ".join(words)
    if _SPANS_A_SPACE.search(line):
        return list(_tokens(line))
    tokens: list[str] = []
    for word in words:
        tokens += _word_tokens(word)
    return tokens


@lru_cache(maxsize=1 << 16)
def _word_tokens(word: str) -> tuple[str, ...]:
    return tuple(_tokens(word))


def _tokens(text: str) -> Iterator[str]:
    # Some rules need two characters of context after their token.
    padded = text + "\n\n"
    position = 0
    while position < len(text):
        token, position = _next_token(padded, position)
        if token and token not in PUNCTUATION:
            yield token.lower()


def _next_token(text: str, start: int) -> tuple[str, int]:
    """The token at `start` and its end. A character that no rule knows is dropped, as in Java."""
    if text[start] == " ":
        return "", start + 1
    limit = start + LONGEST_TOKEN
    plain = _PLAIN_WORD.match(text, start, limit)
    if plain and plain[1].lower() not in _TWO_WORDS:
        return plain[1], plain.end(1)
    token, end, reach = "", start + 1, start
    for rule in _rules():
        match = rule.pattern.match(text, start, limit)
        if match and match.end() > reach:
            group = 1 if rule.pattern.groups else 0
            token, end, reach = rule.spell(match[group]), match.end(group), match.end()
    return token, end
