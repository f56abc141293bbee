"""Words whose full stop does not end a sentence, for VIST tokens and sentence splitting."""

import re

_ABBREVIATION = re.compile(
    r"(?:mr|mrs|ms|dr|prof|st|mt|ft|jr|sr|vs|lt|sgt|capt|col|gen|rev|[b-hj-z]|(?:[a-z]\.)+[a-z])\.",
    re.IGNORECASE,
)


def is_abbreviation(word: str) -> bool:
    """True for `Mr.`, `p.m.` and initials, except `I.` and `A.`, which more often end sentences."""
    return _ABBREVIATION.fullmatch(word) is not None
