"""Removes what models wrap around a story: reasoning, special tokens, titles and Markdown."""

import json
import re
from collections.abc import Sequence
from typing import Any

# Signatures record it, so raise it whenever a rule here changes.
CLEANING_VERSION = 2

# The answer is what follows the last of these, which end an echoed prompt.
_ANSWER_STARTS = re.compile(
    r"(?i:\[/inst\]|<conclusion>)"
    r"|<\|(?:im_start|start_header_id)\|>\s?assistant|<\|assistant\|>"
    r"|(?:<start_of_turn>|<\|turn>)model|\bASSISTANT:|(?m:^[Aa]ssistant(?::|$))"
)
_THOUGHT = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning|analysis|reflection|scratchpad)"
_THOUGHT_STARTS = (
    rf"<{_THOUGHT}>|\[think\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>"
    r"|<\|channel>thought|<\|channel\|>analysis"
)
_THOUGHT_ENDS = (
    rf"</{_THOUGHT}>|\[/think\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>"
    r"|<channel\|>|<\|channel\|>final|assistantfinal|\.\.\.done thinking\."
)
_REASONING = re.compile(rf"(?is:(?:{_THOUGHT_STARTS}).*?(?:{_THOUGHT_ENDS}|\Z))")
_END_OF_REASONING = re.compile(_THOUGHT_ENDS, re.IGNORECASE)
_BETWEEN_SENTENCES = "\0"

# These tokens stand for words, so they stay.
_PLACEHOLDERS = "unk|unknown|oov|rare|num|number|name|date|male|female|person|location|organization"
# Without these tags, the code between them would pass for words of the story.
_CODE_TAGS = "/?script|/?style"
_TOKEN = re.compile(
    r"<[|\uff5c][^<>\n]{1,40}[|\uff5c]>|<0x[0-9A-F]{2}>"
    rf"|<(?!(?i:{_PLACEHOLDERS}|{_CODE_TAGS})>)[/|]?[A-Za-z]\w{{0,30}} ?[/|]?>"
    r"|\[(?:CLS|SEP|PAD|BOS|EOS|SOS|START|END|INST)\]|\b(?:startseq|endseq)\b"
)
_UNDERLINED_TITLE = re.compile(r"\A\s*+(.{0,100}\w)[ \t]*\r?\n[=-]{3,}+[ \t\r]*+\n(?=\s*+\S)")
_HEADING = re.compile(
    # In VIST's tokens, a sentence may start with `# 1` or a hashtag.
    r"#{1,6} +(?![0-9]+ [a-z]).*(?<!\.)(?<! [!?])"
    r"|[*_]*(?i:(?:story )?title)[*_]* ?:.*"
    r"|(\*\*|__)[^*_]*[^*_.!?]\1:?"
    r"|(?:Sure|Certainly|Of course|Okay|Here(?:['\u2019]s| is| are))\b(?=.*:$).*"
    r"\b(?:story|caption|description|paragraph|narrative)\b.*"
    r"|[-*_= ]{3,}|```\w*"
)
_LIST_MARK = re.compile(r"(?:(?:[-*+\u2022>]|#{1,6}(?! [0-9])|\(?[0-9]{1,2}[.)]) +)+")
_LABEL = re.compile(
    r"(?:(?:Photo|Image|Picture|Sentence|Scene) ?[0-9]{1,2}|Story|Caption|(?:Final a|A)nswer): *"
)
# A span ends before the next like mark opens one, so marks that never close cost little time.
_EMPHASIS = re.compile(
    r"(?<![\w*])(\*{1,3}|_{1,3}|~~)(?=[^\s*_])((?:(?!\s\1).){0,2000}?[^\s*_])\1(?![\w*])"
)
# VIST writes quotation marks as backticks, but with spaces around them.
_CODE = re.compile(r"(?<![\w`])`([^\s`](?:[^`]{0,2000}[^\s`])?)`(?![\w`])")
_LINK = re.compile(r"(!?)\[([^\[\]]{0,300})\]\([^\s()./#]*+[./#][^\s()]*+\)")
_NUMBER_IN_LINE = re.compile(r"(?<=[.!?*\"] )[0-9]{1,2}[.)] ")

_MARKUP_CHARACTER = re.compile("[\n\r<*_#:`~◁]")
_BRACKET_MARKUP = re.compile(r"\[(?:/|[A-Z]|think\]|[^\[\]]{0,300}\]\()")
_LIST_START = re.compile(r"\s*[-+\u2022>(0-9]")


def without_markup(sentences: Sequence[str]) -> tuple[str, ...]:
    """A story's sentences without markup. One that has none is returned as it is.

    Reasoning, titles, headings and images go whole. Special tokens, and the marks of lists, links
    and emphasis, go from around their words. A sentence that was all markup is left empty.
    """
    if not any(map(_may_have_markup, sentences)):
        return tuple(sentences)
    answers = _without_reasoning([_ANSWER_STARTS.split(text)[-1] for text in sentences])
    answers = [_UNDERLINED_TITLE.sub("", _TOKEN.sub(" ", answer)) for answer in answers]
    lines = [[line.strip() for line in answer.splitlines() if line.strip()] for answer in answers]
    # A story that is one line is no heading, whatever it opens with.
    if not all(_HEADING.fullmatch(line) for part in lines for line in part):
        lines = [[line for line in part if not _HEADING.fullmatch(line)] for part in lines]
    cleaned = (" ".join(map(_bare, part)).split() for part in lines)
    return tuple(
        sentence if words == sentence.split() else " ".join(words)
        for sentence, words in zip(sentences, cleaned, strict=True)
    )


def without_reasoning(reply: str) -> str:
    """A model's reply without its reasoning. Reasoning that never ends leaves nothing."""
    return _without_reasoning([reply])[0]


def opens_reasoning(prompt: str) -> bool:
    """Whether a chat template has begun the model's reasoning for it."""
    return bool(re.search(rf"(?i)(?:{_THOUGHT_STARTS})\s*\Z", prompt))


def json_in(reply: str) -> Any:
    """The one JSON object or list in a reply, which may have words or a fence around it."""
    text = reply if reply.lstrip().startswith("{") else without_reasoning(reply)
    opening, closing = "{}" if "{" in text else "[]"
    try:
        return json.loads(text[text.index(opening) : text.rindex(closing) + 1], strict=False)
    except (ValueError, RecursionError):
        return None


def _may_have_markup(text: str) -> bool:
    """A quick test that spares most texts the rules."""
    return bool(
        _MARKUP_CHARACTER.search(text)
        or _BRACKET_MARKUP.search(text)
        or _LIST_START.match(text)
        or "seq" in text
        or "assistantfinal" in text
    )


def _without_reasoning(sentences: Sequence[str]) -> list[str]:
    """Remove each block of reasoning, which may span sentences or be cut off before its end."""
    text = _BETWEEN_SENTENCES.join(s.replace(_BETWEEN_SENTENCES, " ") for s in sentences)
    text = _REASONING.sub(lambda m: " " + _BETWEEN_SENTENCES * m[0].count(_BETWEEN_SENTENCES), text)
    # Some chat templates put the opening mark in the prompt, so that only the end is left.
    parts = list(map(_END_OF_REASONING.split, text.split(_BETWEEN_SENTENCES)))
    ends = [place for place, pieces in enumerate(parts) if len(pieces) > 1]
    # With several ends, each sentence was a reply of its own.
    start = ends[0] if len(ends) == 1 else 0
    return [""] * start + [pieces[-1] for pieces in parts[start:]]


def _bare(line: str) -> str:
    line = _CODE.sub(r"\1", _LINK.sub(lambda link: "" if link[1] else link[2], line)).strip()
    # Twice, since either kind of emphasis may hold the other.
    line = _EMPHASIS.sub(r"\2", _EMPHASIS.sub(r"\2", line))
    if re.match(r"1[.)] ", line):
        line = _NUMBER_IN_LINE.sub("", line)
    for opening in (_LIST_MARK, _LABEL):
        if found := opening.match(line):
            line = line[found.end() :]
    return line
