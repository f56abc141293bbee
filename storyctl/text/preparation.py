"""Turns a stored text into the sentences, words or tokens that are scored."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from storyctl.text.sentences import split_sentences
from storyctl.text.vist import vist_tokens

# `|||` separates texts on their way to the Java scorers.
_BREAKS = re.compile(r"\r\n|\|\|\||[\x00-\x1f\x7f\x85\u2028\u2029]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def verbatim(text: str) -> str:
    """The text as stored, but for line breaks, tabs and `|||`, which each become a space."""
    if text.isprintable() and "|||" not in text:
        return text
    return _SURROGATES.sub("\ufffd", _BREAKS.sub(" ", text))


def tidy(text: str) -> str:
    """The text with single spaces, composed accents and no invisible characters."""
    text = verbatim(text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def sentences_of(text: str, *, look_ahead: bool = True) -> list[str]:
    """Tidy a text and split it into sentences, as `split_sentences` does."""
    return split_sentences(tidy(text), look_ahead=look_ahead)


def _vist(text: str) -> str:
    return " ".join(vist_tokens(tidy(text)))


def _vist_ascii(text: str) -> str:
    return " ".join(_vist(text).encode("ascii", "ignore").decode().split())


def _paragraph(text: str) -> str:
    return re.sub(r" \.(?= |$)", ".", _vist(text))


def _ptb(text: str) -> str:
    from storyctl.text.ptb import ptb_tokens

    return " ".join(ptb_tokens(tidy(text)))


TOKENISATIONS: dict[str, Callable[[str], str]] = {
    "vist": _vist,
    "vist-ascii": _vist_ascii,
    "paragraph": _paragraph,
    "ptb": _ptb,
    "verbatim": verbatim,
}


@lru_cache(maxsize=8192)
def words_of(sentence: str) -> tuple[str, ...]:
    """The sentence in VIST's tokens, whatever the protocol, so that training and scoring agree."""
    return tuple(vist_tokens(tidy(sentence)))
