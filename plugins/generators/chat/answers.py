"""Cutting a chat model's answer into the sentences that were asked for."""

import re

from storyctl.api import tidy
from storyctl.text.markup import without_markup
from storyctl.text.sentences import split_sentences

# As in `2.`, `(2)`, `**2.**`, `Photo 2:` and `### Sentence 2 -`, where a line or sentence starts.
_LABEL = r"(?:photo|image|picture|sentence|scene) ?#?(\d{1,3})[*_]* ?(?:[.):\u2013-]|$)"
_NUMBER = re.compile(
    r"(?:^|(?<=[.!?] ))[ \t>#*_(-]*"
    rf"(?:(\d{{1,3}})[*_]*[.):](?!\d)(?:[ *_]*{_LABEL})?|{_LABEL})(?:[*_]+(?=\s))?",
    re.IGNORECASE | re.MULTILINE,
)
_REFUSAL = re.compile(
    r"(?:(?:i'?m|i am) (?:\w+ )?sorry|sorry|i apologi[sz]e|unfortunately|as an ai[^,.]*)?[,.]? ?"
    r"(?:but )?(?:i (?:cannot|can't|can not|won't)|(?:i am|i'm) (?:unable|not able) to) "
    r"(?:help (?:you )?with|assist|comply|fulfil|provide|identify|generate|process|do that"
    r"|(?:create|write) (?:a|that|this|the) (?:story|caption|description)"
    r"|(?:see|view|describe) (?:the |this |these |any )?(?:image|photo|picture|people|person))",
    re.IGNORECASE,
)
_END_OF_REASONING = re.compile(r".*</think(?:ing)?>", re.DOTALL)


def plain(answer: str) -> str:
    """One line without reasoning, titles, Markdown or special tokens."""
    return tidy(without_markup([answer])[0])


def is_refusal(answer: str) -> bool:
    return bool(_REFUSAL.match(plain(answer).replace("’", "'")))


def sentences_of(answer: str) -> list[str]:
    return split_sentences(plain(answer))


def one_for_each(answer: str, count: int) -> list[str] | None:
    """A text for each of `count` photos: the numbered items, the lines or the sentences.

    It is None if none of those are as many as the photos, since any other cut would be a guess.
    """
    answer = _END_OF_REASONING.sub("", answer)
    if marks := list(_NUMBER.finditer(answer)):
        ends = [*(mark.start() for mark in marks[1:]), len(answer)]
        items = [answer[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True)]
        # What follows the list after an empty line is a remark, and no part of the story.
        texts = [*map(plain, items[:-1]), plain(items[-1].partition("\n\n")[0])]
        numbers = [int(mark[1] or mark[3]) for mark in marks]
        if numbers == list(range(1, count + 1)) and all(texts):
            return texts
        if len(marks) > 1:
            return None
    lines = [tidy(line) for line in without_markup(answer.splitlines()) if line.strip()]
    return next((cut for cut in (lines, sentences_of(answer)) if len(cut) == count), None)
