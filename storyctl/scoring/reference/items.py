"""The inputs and results of pycocoevalcap's scorers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from storyctl.errors import StoryctlError, counted, name_some

# Whatever Python or Java takes for the end of a line, a field or a text.
_SEPARATOR = re.compile(r"\r\n|[\t-\r\x1c-\x1f\x85\u2028\u2029]|\|\|\|")


@dataclass(frozen=True)
class ReferenceScores:
    """One metric's score from pycocoevalcap, for the corpus and for each item."""

    corpus: float
    per_item: list[float]


@dataclass(frozen=True)
class Item:
    """One hypothesis and its references, as text."""

    hypothesis: str
    references: list[str]


def paired(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> list[Item]:
    """Pair the texts and turn separators into spaces. Spaces stay, since ROUGE-L counts them."""
    if len(hyps) != len(refs):
        raise StoryctlError(
            f"Got {counted(len(hyps), 'prediction')} but {counted(len(refs), 'reference list')}.",
            hint="Give one list of references for each prediction.",
        )
    if not hyps:
        raise StoryctlError("There is nothing to score.", hint="Give at least one prediction.")
    if bare := [index for index, texts in enumerate(refs) if isinstance(texts, str) or not texts]:
        raise StoryctlError(
            f"There is no list of references at position {name_some(bare)}.",
            hint="Give each prediction a list of one or more texts.",
        )
    return [
        Item(_SEPARATOR.sub(" ", hypothesis), [_SEPARATOR.sub(" ", text) for text in references])
        for hypothesis, references in zip(hyps, refs, strict=True)
    ]
