"""Pairs of sentences to fit on: each one that follows, and beside it one that does not."""

from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple

from storyctl.api import Story, words_of
from storyctl.records import album_of

Negative = Literal["album", "swapped", "scrambled", "truncated"]

FOLLOWS, DOES_NOT = 0, 1
# In a file that names no albums, neighbouring stories often share one.
_NEIGHBOURS = 50
_TRIES = 20


class Pair(NamedTuple):
    """Two sentences, and a label that says whether the second follows the first."""

    first: str
    second: str
    label: int = FOLLOWS


def balanced_pairs(
    stories: Sequence[Story], negatives: Sequence[Negative], *, seed: int = 0
) -> list[Pair]:
    """Make pairs to fit on, in which positives and negatives alternate.

    Each negative is of a kind drawn from `negatives`.

    Kinds that spoil a sentence itself also cover first sentences, which follow the empty string.
    """
    random = Random(seed)
    spoilers = [kind for kind in negatives if kind in ("scrambled", "truncated")]
    pairs = []
    for index, story in enumerate(stories):
        sentences = [text for text in map(as_pair_text, story.sentences) if text]
        for first, second in zip(["", *sentences], sentences, strict=False):
            if not (kinds := negatives if first else spoilers):
                continue
            wrong = _negative(random.choice(kinds), first, second, stories, index, random)
            if wrong[1] and wrong != (first, second):
                pairs += [Pair(first, second), Pair(*wrong, DOES_NOT)]
    return pairs


def as_pair_text(sentence: str) -> str:
    return " ".join(words_of(sentence))


def _negative(
    kind: Negative, first: str, second: str, stories: Sequence[Story], index: int, random: Random
) -> tuple[str, str]:
    if kind == "album":
        return first, _from_another_album(stories, index, random)
    if kind == "swapped":
        return second, first
    words = second.split()
    # The last mark stays, or its absence would give the negative away.
    stop = [words.pop()] if len(words) > 1 and words[-1] in ".!?" else []
    if kind == "scrambled":
        return first, " ".join(random.sample(words, len(words)) + stop)
    return first, " ".join(words[: random.randrange(len(words))] + stop)


def _from_another_album(stories: Sequence[Story], index: int, random: Random) -> str:
    story = stories[index]
    gap = 0 if story.album else min(_NEIGHBOURS, len(stories) // 4)
    for _ in range(_TRIES):
        other = stories[place := random.randrange(len(stories))]
        is_apart = album_of(other) != album_of(story) and abs(place - index) > gap
        if is_apart and other.sentences and set(other.photo_ids).isdisjoint(story.photo_ids):
            return as_pair_text(random.choice(other.sentences))
    return ""
