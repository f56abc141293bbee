"""Splits prose or tokenised text into sentences."""

from storyctl.text.abbreviations import is_abbreviation

_MARKS = ".!?"
_CLOSERS = "\"'”’)]}"
_OPENERS = "\"'`“‘([{"
# A lone straight quote is left out: it may as well open the next sentence.
_TRAILERS = _MARKS + _CLOSERS.replace('"', "")


def split_sentences(text: str) -> list[str]:
    """Split after `.`, `!` and `?`. Joined by spaces, the sentences give back the text's words.

    Closing quotes and further marks stay with their sentence. An abbreviation or an ellipsis
    ends none.
    """
    sentences: list[list[str]] = []
    ended = True
    in_quotes = False
    for word in text.split():
        trails = not word.strip(_TRAILERS) or (word == '"' and in_quotes)
        if ended and trails and sentences:
            sentences[-1].append(word)
        else:
            if ended:
                sentences.append([])
            sentences[-1].append(word)
            ended = _ends_sentence(word)
        in_quotes ^= word.count('"') % 2 == 1
    return [" ".join(words) for words in sentences]


def _ends_sentence(word: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    if not bare.endswith("."):
        return bare.endswith(("!", "?"))
    if bare.endswith("..."):
        return False
    return bare != word or not is_abbreviation(bare.lstrip(_OPENERS))
