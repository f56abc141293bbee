"""What a chat model is asked to answer with, and reading what it says."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from storyctl.api import Generation, tidy
from storyctl.generation.generator import AnswerFormat
from storyctl.text.markup import json_in, without_markup, without_reasoning
from storyctl.text.sentences import split_sentences

REFUSED = "the model refused"

_CHARACTERS_A_TOKEN = 4
# llama.cpp cannot turn a much higher bound into a grammar.
_MOST_BOUNDED_CHARACTERS = 1000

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
_LETTER = re.compile(r"[^\W\d_]")
_ANY_MARK = re.compile(r"<[^<>\s]{1,40}>")
# Words to the user before the answer: "Sure!", "Okay, here's the next sentence:" and the like.
_ASSENT = r"(?:sure(?: thing)?|certainly|of course|okay|ok|absolutely|alright|got it)"
_ANSWER = r"\b(?:sentence|story|caption|description|paragraph|answer|json)s?\b"
_OPENING = re.compile(
    rf"\s*(?:{_ASSENT}(?:[!.]|,(?= here))\s*)?"
    rf"(?:[*_]*(?:here(?:['\u2019]s| is| are)\b[^:\n]{{0,80}}?{_ANSWER}[^:\n.!?]{{0,80}}"
    rf"|(?:the )?(?:next |first )?{_ANSWER})[*_]*:(?!\d)[*_]*\s*)?",
    re.IGNORECASE,
)


class Reply(NamedTuple):
    """What a model said. `fault` is why it said nothing, and `usage` the tokens read and written.

    A transient fault is the server's, and not the model's. A strict reply was free to end by
    itself, so it counts only if it did and has one reading. Any other is cut to what was asked for.
    """

    text: str = ""
    is_cut_off: bool = False
    fault: str | None = None
    usage: tuple[int, int] = (0, 0)
    is_transient: bool = False
    is_strict: bool = False
    model: str = ""


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What one turn should give: `count` sentences of `max_length` tokens, or a question's answer.

    With `is_a_list`, each sentence is about a photo of its own.
    """

    count: int
    max_length: int
    is_a_list: bool = False
    is_question: bool = False
    answer_format: AnswerFormat | None = None

    @property
    def json_tokens(self) -> int:
        """Room for the JSON around the text."""
        return 16 + 8 * self.count

    def schema(self) -> dict[str, Any] | None:
        """The JSON schema of the answer, in the subset that OpenAI's strict mode takes."""
        text: dict[str, Any] = {"type": "string"}
        # A small model may otherwise never close the string.
        text |= {"maxLength": self._most_characters} if self._most_characters else {}
        if self.is_question:
            if not self.answer_format:
                return None
            parts = {
                name: part if "enum" in part else {**text, **part}
                for name, part in self.answer_format.properties.items()
            }
        elif self.count == 1:
            parts = {"sentence": text}
        else:
            size = {"minItems": self.count, "maxItems": self.count}
            parts = {"sentences": {"type": "array", "items": text, **size}}
        strict = {"required": list(parts), "additionalProperties": False}
        return {"type": "object", "properties": parts, **strict}

    def instruction(self) -> str:
        """The schema in words, since most servers do not show it to the model."""
        if self.answer_format:
            parts = self.answer_format.properties.items()
            keys = " and ".join(f'"{name}" ({part["description"]})' for name, part in parts)
            return f"Put the answer in a JSON object with {keys}."
        if self.count == 1:
            return 'Answer in JSON, with a single whole sentence under "sentence".'
        return (
            'Answer with a JSON object whose "sentences" is a list of '
            f"{self.count} complete sentences."
        )

    def read(self, reply: Reply) -> Generation:
        """The answer in a reply, or the reason why it has none."""
        if reply.fault:
            return Generation((), fault=reply.fault, is_transient=reply.is_transient)
        is_json = reply.text.lstrip().startswith("{")
        text = reply.text if is_json and json_in(reply.text) else _answer_in(reply.text)
        if is_refusal(text):
            return _fault(REFUSED)
        if reply.is_cut_off and (reply.is_strict or not plain(text)):
            setting = (
                "answer_tokens" if self.is_question else "--max-length or describer.max_length"
            )
            return _fault(f"the model reached its limit before it had answered (raise {setting})")
        if not plain(text):
            return _fault("the answer was empty")
        if self.is_question:
            fault = self.answer_format and self.answer_format.fault_in(text.strip())
            return _fault(fault) if fault else Generation((text.strip(),))
        if reply.is_strict:
            return self._one_reading(text)
        found = sentences_of(text)
        if self.is_a_list:
            listed = one_for_each(text, self.count)
            return Generation(tuple(listed or found), reply.is_cut_off, aligned=listed is not None)
        # A limit that fell after the sentences that are kept has cut nothing.
        cut_short = reply.is_cut_off and len(found) <= self.count
        return Generation(tuple(found[: self.count]), cut_short, aligned=len(found) >= self.count)

    @property
    def _most_characters(self) -> int | None:
        most = _CHARACTERS_A_TOKEN * self.max_length
        return most if most <= _MOST_BOUNDED_CHARACTERS else None

    def _one_reading(self, text: str) -> Generation:
        wanted = "the one sentence" if self.count == 1 else f"the {self.count} sentences"
        unread = _fault(f"the answer was not {wanted} that it should be")
        if re.search(r'\{|\[\s*"', text):
            value = json_in(text)
            if isinstance(value, dict):
                value = value.get("sentences", [value.get("sentence")])
            is_sound = isinstance(value, list) and all(isinstance(part, str) for part in value)
            is_sound = is_sound and len(value) == self.count and _in_their_places(value)
            return self._of_strings(value) if is_sound else unread
        if sum(bool(piece.strip()) for piece in _ANY_MARK.split(text)) > 1:
            return unread
        found = one_for_each(text, self.count) if self.is_a_list else sentences_of(text)
        lines = [line for line in without_markup(text.splitlines()) if line.strip()]
        # A line that ends in a colon, or one too many, is a remark that may or may not belong.
        has_remark = not self.is_a_list and len(lines) > self.count
        if not found or len(found) != self.count or has_remark or any(s[-1] == ":" for s in found):
            return unread
        return Generation(tuple(found))

    def _of_strings(self, strings: list[str]) -> Generation:
        texts, cut_short = [], False
        for string in strings:
            found = sentences_of(string)
            # A string is closed at the schema's bound, or short of it if no further word fits.
            is_at_bound = self._most_characters and len(string) > 0.9 * self._most_characters
            if is_at_bound and not string.rstrip(" \"'\u201d\u2019)").endswith((".", "!", "?")):
                is_whole = any(map(_LETTER.search, found[:-1]))
                found, cut_short = found[:-1] if is_whole else found, cut_short or not is_whole
            texts.append(" ".join(found))
        if any(map(is_refusal, texts)):
            return _fault(REFUSED)
        if not all(map(_LETTER.search, texts)):
            return _fault("a sentence of the answer was empty")
        return Generation(tuple(texts), cut_short)


def _fault(reason: str) -> Generation:
    return Generation((), fault=reason)


def _in_their_places(strings: list[str]) -> bool:
    """A lead-in that is listed as a sentence would put each later one under the wrong photo."""
    numbers = [(m := _NUMBER.match(text)) and int(m[1] or m[3]) for text in strings]
    is_shifted = len(strings) > 1 and any(n and n != at for at, n in enumerate(numbers, start=1))
    return not (is_shifted or any(text.rstrip().endswith(":") for text in strings))


def _answer_in(text: str) -> str:
    """A reply without its reasoning and opening words."""
    return _OPENING.sub("", without_reasoning(text), count=1)


def plain(answer: str) -> str:
    """One line without reasoning, opening words, titles, Markdown or special tokens."""
    return tidy(without_markup([_answer_in(answer)])[0])


def is_refusal(answer: str) -> bool:
    return bool(_REFUSAL.match(plain(answer).replace("’", "'")))


def sentences_of(answer: str) -> list[str]:
    """An answer's sentences. A quotation stays whole, however many it has."""
    found: list[str] = []
    for sentence in split_sentences(plain(answer)):
        last = found[-1] if found else ""
        if last.count('"') % 2 or last.count("\u201c") > last.count("\u201d"):
            found[-1] += f" {sentence}"
        else:
            found.append(sentence)
    return found


def one_for_each(answer: str, count: int) -> list[str] | None:
    """A text for each of `count` photos: the numbered items, the lines or the sentences.

    It is None if none of those are as many as the photos, since any other cut would be a guess.
    """
    answer = _answer_in(answer)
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
