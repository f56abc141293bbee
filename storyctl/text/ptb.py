"""COCO's tokens without Java: Stanford's PTBTokenizer, lower-cased, with punctuation removed."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from storyctl.text import ptb_rules

# pycocoevalcap also lists `-LRB-` and its kin, but in capitals, so brackets survive as `-lrb-`.
PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

# Rules see no further than this, which keeps the time linear on any input.
LONGEST_TOKEN = 300

_TWO_WORDS = frozenset(ptb_rules.TWO_WORDS.split())
_PLAIN_WORD = re.compile(r"([A-Za-z]+)(?:[,;:]?\s)")
# What a rule may do across a space: `1 1/2`, `No. 5`, `plan B. The`, `<a href>`, `. . .5`.
_SPANS_A_SPACE = re.compile(r"[\d.)<](?:(?<=<)| \d| \.\S|(?<=[A-Za-z]\.)(?<![A-Za-z]{2}\.) [A-Z])")

_rules = cache(ptb_rules.compile_rules)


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
