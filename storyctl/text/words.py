"""A sentence as words, for rewards and metrics."""

from functools import lru_cache

from storyctl.text.preparation import tidy
from storyctl.text.vist import vist_tokens


@lru_cache(maxsize=8192)
def words_of(sentence: str) -> tuple[str, ...]:
    """The sentence in VIST's tokens, whatever the protocol, so that training and scoring agree."""
    return tuple(vist_tokens(tidy(sentence)))
