"""Brings everything that a reward reads to VIST's tokens, so that prose and tokens score alike."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from storyctl.records import Story
from storyctl.rewards.reward import Example, RewardContext
from storyctl.text.words import words_of


def in_tokens(sentences: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_sentence, sentences))


# The samples of one story share its example.
@lru_cache(maxsize=256)
def example_in_tokens(example: Example) -> Example:
    return replace(
        example,
        own=tuple(map(in_tokens, example.own)),
        written_for=tuple(map(in_tokens, example.written_for)),
        album=_stories(example.album),
    )


def context_in_tokens(context: RewardContext) -> RewardContext:
    return replace(
        context, stories=_stories(context.stories), validation=_stories(context.validation)
    )


def _stories(stories: Iterable[Story]) -> tuple[Story, ...]:
    return tuple(replace(story, sentences=in_tokens(story.sentences)) for story in stories)


# Large enough for all of VIST, whose sentences come round in every epoch.
@lru_cache(maxsize=2**18)
def _sentence(sentence: str) -> str:
    return " ".join(words_of(sentence))
