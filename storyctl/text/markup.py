"""What models wrap around a story: reasoning, special tokens, titles and Markdown."""

import re
from collections.abc import Sequence

# Signatures record it, so raise it whenever a rule here changes.
CLEANING_VERSION = 1

_THOUGHT = r"(?:think|thinking|thought|reasoning|analysis|reflection)"
# The story is what follows the last of these: the end of the reasoning, or of an echoed prompt.
_STORY_STARTS = re.compile(
    rf"(?i:</{_THOUGHT}>|\[/(?:think|inst)\])"
    r"|<\|(?:im_start|start_header_id)\|>\s?assistant|<\|assistant\|>|<start_of_turn>model"
    r"|<\|channel\|>final|\bASSISTANT:|(?m:^[Aa]ssistant(?::|$))"
)
_UNFINISHED_THOUGHT = re.compile(rf"<{_THOUGHT}>.*", re.IGNORECASE | re.DOTALL)
# `<unk>` and VIST's placeholders stand for words, so they stay.
_TOKEN = re.compile(
    r"<[|\uff5c][^<>\n]{1,40}[|\uff5c]>"
    r"|<(?!(?i:unk|unknown|male|female|person|location|organization)>)/?[A-Za-z]\w{0,30} ?/?>"
    r"|\[(?:CLS|SEP|PAD|BOS|EOS|SOS|START|END|INST)\]|\b(?:startseq|endseq)\b"
)
_HEADING = re.compile(
    r"#{1,6} +(?![0-9]+ [a-z]).*"
    r"|[*_]*(?i:(?:story )?title)[*_]* ?:.*"
    r"|(\*\*|__)[^*_]*[^*_.!?]\1:?"
    r"|(?:Sure|Certainly|Of course|Okay|Here(?:['\u2019]s| is| are))\b.*"
    r"\b(?:story|caption|description|paragraph|narrative)\b.*:"
    r"|[-*_= ]{3,}|```\w*"
)
_LIST_MARK = re.compile(r"(?:(?:[-*+\u2022>]|#{1,6}(?! [0-9])|\(?[0-9]{1,2}[.)]) +)+")
_LABEL = re.compile(r"(?:(?:Photo|Image|Picture|Sentence|Scene) ?[0-9]{1,2}|Story|Caption): *")
_EMPHASIS = re.compile(r"(?<![\w*])(\*{1,3}|_{1,3})(?=[^\s*_])(.{0,2000}?[^\s*_])\1(?![\w*])")
_NUMBER_IN_LINE = re.compile(r"(?<=[.!?*\"] )[0-9]{1,2}[.)] ")
# Most texts have none of these, which spares them the rules above.
_SUSPECT = re.compile(r"[\n\r<*_#:`]|\[/?[A-Z]|seq\b|^\s*[-+\u2022>(0-9]")


def without_markup(sentences: Sequence[str]) -> tuple[str, ...]:
    """A story's sentences without markup. One that has none is returned as it is.

    Reasoning, titles and headings go whole. Special tokens, and the marks of lists and of
    emphasis, go from around their words. A sentence that was all markup is left empty.
    """
    if not any(map(_SUSPECT.search, sentences)):
        return tuple(sentences)
    answers = [_TOKEN.sub(" ", sentence) for sentence in _after_reasoning(sentences)]
    lines = [[line.strip() for line in answer.splitlines() if line.strip()] for answer in answers]
    # A story that is one line is no heading, whatever it opens with.
    if not all(_HEADING.fullmatch(line) for part in lines for line in part):
        lines = [[line for line in part if not _HEADING.fullmatch(line)] for part in lines]
    cleaned = (" ".join(map(_bare, part)).split() for part in lines)
    return tuple(
        sentence if words == sentence.split() else " ".join(words)
        for sentence, words in zip(sentences, cleaned, strict=True)
    )


def _after_reasoning(sentences: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for sentence in sentences:
        *before, answer = _STORY_STARTS.split(sentence)
        # Where a text was split into sentences, its reasoning may span several.
        if before and any(map(_UNFINISHED_THOUGHT.search, kept)):
            kept = [""] * len(kept)
        kept.append(answer)
    return [_UNFINISHED_THOUGHT.sub("", sentence) for sentence in kept]


def _bare(line: str) -> str:
    # Twice, since either kind of emphasis may hold the other.
    line = _EMPHASIS.sub(r"\2", _EMPHASIS.sub(r"\2", line))
    if re.match(r"1[.)] ", line):
        line = _NUMBER_IN_LINE.sub("", line)
    for opening in (_LIST_MARK, _LABEL):
        if found := opening.match(line):
            line = line[found.end() :]
    return line
