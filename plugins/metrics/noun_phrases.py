"""A story's noun phrases, and how concrete their words are."""

import re
from collections.abc import Iterable
from pathlib import Path

from storyctl.api import StoryctlError, read_text, words_of
from storyctl.data.columns import plain_name
from storyctl.data.csv_tables import cell_number, parse_table
from storyctl_plugins.rewards.entities.pattern_tagger import PRONOUNS, penn_tags

_KINDS = {"DT": "d", "PRP$": "d", "CD": "a", "JJ": "a", "JJR": "a", "JJS": "a"}
_RATINGS = ("concm", "concreteness", "rating")


def noun_phrases(sentences: Iterable[str]) -> list[str]:
    """The distinct runs of a determiner, adjectives and nouns. Pronouns are left out."""
    found = []
    for sentence in sentences:
        # VIST's placeholders, such as [male], stand for nouns.
        tokens = words_of(sentence)
        words = [token.strip("[]") or token for token in tokens]
        tagged = zip(tokens, penn_tags(words), strict=True)
        kinds = "".join(_kind(*pair) if pair[0] == token else "n" for token, pair in tagged)
        found += [" ".join(words[m.start() : m.end()]) for m in re.finditer("d?a*n+", kinds)]
    return list(dict.fromkeys(found))


def _kind(word: str, tag: str) -> str:
    is_noun = tag.startswith("NN") and word[0].isalpha() and word not in PRONOUNS
    return "n" if is_noun else _KINDS.get(tag, "-")


def read_concreteness(path: Path) -> dict[str, float]:
    """A table with the columns `Word` and `Conc.M`, as Brysbaert et al. 2014 published theirs."""
    table = parse_table(
        read_text(path), path, is_header=lambda cells: "word" in map(plain_name, cells)
    )
    names = list(map(plain_name, table.header or ("word", "rating")))
    if not (rated := [name for name in _RATINGS if name in names]):
        raise StoryctlError(f"{path} has no column of ratings.", hint='Name it "concreteness".')
    word, rating, found = names.index("word"), names.index(rated[0]), {}
    for line, cells in table.rows:
        if len(cells) <= max(word, rating) or (value := cell_number(cells[rating])) is None:
            raise StoryctlError(f"{path}, line {line}: there is no rating.", hint="Write a number.")
        found[cells[word].strip().lower()] = value
    if not any(found):
        raise StoryctlError(f"{path} rates no words.", hint="Give a word and its rating a line.")
    return found
