"""The rule-based tagger that TextBlob ships with its data, and which so works offline."""

from collections.abc import Sequence
from importlib.metadata import version

from storyctl_plugins.rewards.entities.tagger import Lemmas, Tagger
from storyctl_plugins.rewards.overlap import Words

# The Penn tags call these nouns. The universal tags, which define entities, do not.
PRONOUNS = frozenset(
    f"{first}{second}"
    for first in ("any", "every", "no", "some")
    for second in ("body", "one", "thing")
) | {"none", "i"}


class PatternTagger(Tagger):
    """A part-of-speech tagger that uses TextBlob's rules and needs no download."""

    def __init__(self) -> None:
        self.identity = f"textblob-{version('textblob')}"

    def tag(self, sentences: Sequence[Words]) -> list[Lemmas]:
        return [[_noun_lemma(word, tag) for word, tag in penn_tags(words)] for words in sentences]


def penn_tags(words: Sequence[str]) -> list[tuple[str, str]]:
    from textblob.en import lexicon, parser

    # The parser alone only looks words up. The context rules tell `a man watches` from watches.
    return [(word, tag) for word, tag in lexicon.context.apply(parser.find_tags(list(words)))]


def _noun_lemma(word: str, tag: str) -> str | None:
    from textblob.en import lexicon
    from textblob.en.inflect import singularize

    if tag not in ("NN", "NNS") or word in PRONOUNS or not word[0].isalpha():
        return None
    # The text is in lower case, so a name shows only by being known with a capital alone.
    if word not in lexicon and lexicon.get(word.capitalize()) in ("NNP", "NNPS"):
        return None
    return (singularize(word) or word) if tag == "NNS" else word
