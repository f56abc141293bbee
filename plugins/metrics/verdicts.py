"""Reading a judge's answers. One that does not plainly give a verdict is never guessed at."""

import re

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


def rating_in(answer: str) -> float | None:
    """The rating from 1 to 5 in the first line of an answer that has a number, or None."""
    lines = (line for line in _lines(_SCALE.sub("", answer)) if re.search(r"\d", line))
    found = _RATING.match(next(lines, ""))
    return float(found[1]) if found else None


def preference_in(answer: str) -> float | None:
    """1 if an answer prefers the first story, 0 if the second, a half for a tie, or else None."""
    found = _CHOICE.match(next(iter(_lines(answer)), ""))
    return _FIRST_STORYS_SHARE[found[1].lower()] if found else None


def _lines(answer: str) -> list[str]:
    """The lines after any reasoning, without Markdown. Reasoning that never ends leaves none."""
    text = answer.rpartition("</think>")[2].partition("<think>")[0]
    lines = re.sub(r"```\w*|[*_#`]", "", text).splitlines()
    # A verdict is short, and the patterns' time grows faster than a line does.
    return [" ".join(line.split())[:300] for line in lines if line.strip()]
