"""Reading a judge's answers. One that does not plainly give a verdict is never guessed at."""

import re
from collections.abc import Iterable

from storyctl.text.markup import json_in, without_reasoning

_SCALE = re.compile(r"\bon a scale (?:of|from) 1 ?(?:to|-) ?5\b,?", re.IGNORECASE)
_RATING = re.compile(
    r"""
    (?!1[.)]\ \w)                                  # "1. The plot" starts a list
    \W* (?:[a-z'\ ]*\b(?:rated?|rating|score|give|answer)\b[a-z'\ ]*\W*?)?
    (?<!-)([1-5])
    (?: \ ?(?:/|out\ of)\ ?5 | \ (?:stars?|because|for)\b | \ ?[^\w\s/] | $ )
    \D*$                                           # "4-5", "4.5" and "4/10" are no rating
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CHOICE = re.compile(
    r"""
    \W* (?:(?:[a-z'\ ]*\b(?:answer|better\ story|winner)(?:\ is)?|I\ prefer|it(?:'s|\ is)\ a)\W+)?
    (?:story\ )? (a|b|tie)
    (?: \ is\ (?:the\ )?better\b.*
      | \W*$
      | (?:[.,!]|\ [-(]|\ because\b) (?!\ ?(?-i:[AB])\W*(?:$|or\b)) .*  # "A, B or tie" is an echo
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FIRST_STORYS_SHARE = {"a": 1.0, "tie": 0.5, "b": 0.0}
_CRITERION = re.compile(r"\b(?:coheren|detail|natural|writing|faithful)", re.IGNORECASE)
_OVERALL = re.compile(r"\b(?:overall|final)\b(?: (?:verdict|choice|rating|score))?", re.IGNORECASE)
# What else in an answer could be taken for its verdict.
_OTHER_RATING = re.compile(r"(?<![\w/.])(?<!out of )([1-5])(?= ?(?:/|out of|stars?\b|[^\w\s]|$))")
_OTHER_CHOICE = re.compile(
    r"\b([AB])\b(?: is (?:\w+ )?better| wins)|(?:[:=]|\bprefer|\bchoose) (?:[Ss]tory )?([AB])\W*$"
)


def rating_in(answer: str) -> float | None:
    """An answer's rating from 1 to 5: the one in its JSON, its overall one, or its only one."""
    if (fields := _fields(answer)) is not None:
        rating = str(fields.get("rating"))
        return float(rating) if re.fullmatch(r"[1-5](?:\.0)?", rating) else None
    lines = [line for line in _lines(_SCALE.sub("", answer)) if re.search(r"\d", line)]
    overall = [found[1] for part in _overall(lines) if (found := _rating_of(part))]
    if not overall and lines and (found := _rating_of(lines[0])):
        overall = [found[1], *_OTHER_RATING.findall("\n".join(f"{line}." for line in lines[1:]))]
    return _agreed(map(float, overall))


def preference_in(answer: str) -> float | None:
    """1 if an answer prefers the first story, 0 if the second, a half for a tie, or else None."""
    if (fields := _fields(answer)) is not None:
        return _FIRST_STORYS_SHARE.get(str(fields.get("better", fields.get("answer"))).lower())
    lines = _lines(answer)
    overall = [found[1] for part in _overall(lines) if (found := _CHOICE.match(part))]
    if not overall and lines and (found := _CHOICE.match(lines[0])):
        others = ("".join(pair) for line in lines for pair in _OTHER_CHOICE.findall(line))
        overall = [found[1], *others]
    return _agreed(_FIRST_STORYS_SHARE[choice.lower()] for choice in overall)


def _rating_of(text: str) -> re.Match[str] | None:
    """A rating of one criterion is not the verdict."""
    found = _RATING.match(text)
    return None if found and _CRITERION.search(text[: found.start(1)]) else found


def _overall(lines: Iterable[str]) -> list[str]:
    """What follows each word that announces the verdict."""
    return [part for line in lines for part in _OVERALL.split(line)[1:]]


def _agreed(verdicts: Iterable[float]) -> float | None:
    found = set(verdicts)
    return found.pop() if len(found) == 1 else None


def _fields(answer: str) -> dict[str, object] | None:
    found = json_in(answer)
    return {k.lower(): value for k, value in found.items()} if isinstance(found, dict) else None


def _lines(answer: str) -> list[str]:
    """The lines after any reasoning, without Markdown."""
    lines = re.sub(r"```\w*|[*_#`]", "", without_reasoning(answer)).splitlines()
    # A verdict is short, and the patterns' time grows faster than a line does.
    return [" ".join(line.split())[:300] for line in lines if line.strip()]
