"""What the page marks in a story: matched entities, unsupported words, repeats, stock sentences."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, repeat
from typing import NamedTuple

from storyctl.text.preparation import tidy, words_of
from storyctl.text.sentences import STOP_WORDS

# VIST's placeholders, such as [female], are one word.
_WORD = re.compile(r"(\[\w+\]|\w+)")
_PRONOUN = re.compile("(any|every|no|some)(body|one|thing)")
_REPEATED_WORDS = 4


class Sentence(NamedTuple):
    """A sentence cut into spans, each with its text and its marks.

    The marks are `entity`, `unsupported` and `repeat`. `elsewhere` counts the other albums for
    which its system wrote the same words.
    """

    spans: Sequence[tuple[str, str]]
    elsewhere: int = 0


class Marker:
    """Marks the stories of one system. `stories` has the album and the sentences of every one."""

    def __init__(self, stories: Iterable[tuple[object, Sequence[str]]]) -> None:
        self._albums: dict[tuple[str, ...], set[object]] = {}
        for album, sentences in stories:
            for words in filter(None, map(words_of, sentences)):
                self._albums.setdefault(words, set()).add(album)

    def marked(
        self,
        sentences: Sequence[str],
        entities: Collection[str],
        unsupported: Sequence[Collection[str]] = (),
    ) -> list[Sentence]:
        """`unsupported` holds the words and phrases to mark as such in each sentence."""
        said: set[tuple[str, ...]] = set()
        return [
            Sentence(
                list(_spans(tidy(sentence), entities, lacking, said)),
                elsewhere=max(0, len(self._albums.get(words_of(sentence), ())) - 1),
            )
            for sentence, lacking in zip(sentences, chain(unsupported, repeat(())), strict=False)
        ]


def unmarked(sentences: Sequence[str]) -> list[Sentence]:
    return [Sentence([(text, "")] if (text := tidy(sentence)) else []) for sentence in sentences]


def entities_in(texts: Iterable[str]) -> set[str]:
    """The nouns of the texts, in the singular."""
    return {noun for text in texts for word in _WORD.findall(text) if (noun := _noun(word.lower()))}


def _spans(
    sentence: str, entities: Collection[str], unsupported: Iterable[str], said: set[tuple[str, ...]]
) -> Iterator[tuple[str, str]]:
    """A repeat is a whole sentence or four words that are in `said`, which gains this one's."""
    # Words have the odd places, and what stands between them the even ones.
    parts = _WORD.split(sentence)
    words = tuple(word.lower() for word in parts[1::2])
    marks = [""] * len(parts)
    size = min(len(words), _REPEATED_WORDS)
    for start in range(len(words) - size + 1):
        if (phrase := words[start : start + size]) in said:
            marks[2 * start + 1 : 2 * (start + size)] = ["repeat"] * (2 * size - 1)
        said.add(phrase)
    for place, word in enumerate(words if entities else ()):
        if _noun(word) in entities:
            marks[2 * place + 1] = f"entity {marks[2 * place + 1]}".strip()
    for phrase in (tuple(_WORD.findall(text)) for text in unsupported):
        for start in range(len(words)):
            if words[start : start + len(phrase)] == phrase:
                for place in range(2 * start + 1, 2 * (start + len(phrase))):
                    marks[place] = f"unsupported {marks[place]}".strip()
    for mark, run in groupby(zip(parts, marks, strict=True), key=lambda part: part[1]):
        if text := "".join(part for part, _ in run):
            yield text, mark


@lru_cache(maxsize=2**16)
def _noun(word: str) -> str | None:
    """The word's singular, if it is usually a common noun. A look-up is quick, unlike tagging."""
    from textblob.en import lexicon
    from textblob.en.inflect import singularize

    if word in STOP_WORDS or _PRONOUN.fullmatch(word):
        return None
    tag = lexicon.get(word)
    return word if tag == "NN" else singularize(word) if tag == "NNS" else None
