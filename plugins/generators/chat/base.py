"""What the chat generators share: the prompts of each mode, and a story told a turn at a time."""

import re
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from storyctl.api import (
    Generation,
    Generator,
    Options,
    Photo,
    Request,
    SearchOptions,
    Story,
    as_prose,
    tidy,
)
from storyctl.generation.generator import with_notes
from storyctl_plugins.generators.chat.answers import Expected, Reply

Mode = Literal["photo", "album", "describe"]

_ONE_EACH = (
    "Write one sentence for each photo, in order, as {count} numbered lines and nothing else."
)
_PROMPTS = {
    "photo": "Write the first sentence of a story about this photo.",
    "next": "Write the next sentence of the story, about this photo.",
    "album": f"Tell the story of these {{count}} photos. {_ONE_EACH}",
    "describe": f"These are {{count}} photos:\n{{descriptions}}\nTell their story. {_ONE_EACH}",
    "paragraph": "Describe this photo in one paragraph of {count} sentences.",
    "described paragraph": "A photo shows this:\n{descriptions}\n"
    "Write one paragraph of {count} sentences about it.",
}
# JSON has no numbered lines, and a small model would copy an opening line into its list.
_JSON_PROMPTS = _PROMPTS | {
    "album": "Tell the story of these {count} photos. Write one sentence for each photo, in order.",
    "describe": "{descriptions}\nThose are descriptions of {count} photos. Tell their story in "
    "your own words, as someone who was there. Write one sentence for each photo, in order.",
}
_PLACEHOLDER = re.compile(r"\{(count|number|descriptions)\}")


class PromptOptions(Options):
    """How a chat model is asked."""

    mode: Mode | None = None
    """Shows one `photo` in each turn, the whole `album` at once, or only descriptions."""
    prompt: str | None = None
    """Replaces the usual request. It may hold `{count}`, `{number}` and `{descriptions}`."""
    next_prompt: str | None = None
    """The request for each photo after the first, in the mode `photo`."""
    tone: str | None = None
    """Adds "Make it TONE." to the prompts."""
    system: str | None = None
    """A system message."""
    examples: int = Field(0, ge=0, le=100)
    """The number of training stories, from other albums, to show as earlier turns."""
    photo_size: int = Field(768, ge=16)
    """The most pixels on a photo's longer side."""


class Message(NamedTuple):
    """One turn of a chat: who speaks, and their texts and photos in order."""

    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Photo, ...]


class Prompts:
    """The messages of one mode. A story in the mode `photo` takes a turn for each photo."""

    def __init__(self, options: PromptOptions, mode: Mode) -> None:
        self._options, self._mode = options, mode

    def turns(self, photos: Sequence[Photo]) -> int:
        return len(photos) if self._mode == "photo" else 1

    def opening(self, examples: Sequence[Story]) -> list[Message]:
        """All that comes before the first request."""
        system = [Message("system", (self._options.system,))] if self._options.system else []
        return system + [message for story in examples for message in self._example(story)]

    def message(self, request: Request, turn: int, *, for_json: bool = False) -> Message:
        """What the user says in one turn. The owner's note comes once, in the first."""
        photos = request.photos
        options, is_paragraph = self._options, len(photos) == 1
        usual: str = "next" if turn else self._mode
        if is_paragraph:
            usual = "described paragraph" if self._mode == "describe" else "paragraph"
        usual = (_JSON_PROMPTS if for_json else _PROMPTS)[usual]
        template = (turn and options.next_prompt) or options.prompt or usual
        if self._mode == "describe" and "{descriptions}" not in template:
            template = f"{{descriptions}}\n{template}"
        descriptions = [tidy(photo.description or "") for photo in photos]
        values = {
            "count": str(request.sentences),
            "number": str(turn + 1),
            "descriptions": descriptions[0] if is_paragraph else _numbered(descriptions),
        }
        # In one pass, so that braces in a description or elsewhere in the prompt stay text.
        text = _PLACEHOLDER.sub(lambda found: values[found[1]], template)
        text = with_notes(text, None if turn else request.about, request.tone or options.tone)
        shown = {"photo": photos[turn : turn + 1], "album": photos, "describe": ()}[self._mode]
        return Message("user", (*shown, text))

    def _example(self, story: Story) -> Iterator[Message]:
        sentences, turns = [as_prose(tidy(s)) for s in story.sentences], self.turns(story.photos)
        whole = " ".join(sentences) if len(story.photos) == 1 else _numbered(sentences)
        request = Request(
            id=story.id,
            photos=story.photos,
            sentences=len(sentences),
            about=story.about,
            tone=story.tone,
        )
        for turn, answer in zip(range(turns), sentences if turns > 1 else [whole], strict=False):
            yield self.message(request, turn)
            yield Message("assistant", (answer,))


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, start=1))


class Call(NamedTuple):
    """A chat to go on with, and what the model should answer.

    `in_json` replaces the last message where the answer is asked for in a JSON schema.
    """

    messages: tuple[Message, ...]
    in_json: Message
    expected: Expected
    seed: int

    @property
    def max_tokens(self) -> int:
        return self.expected.max_length * self.expected.count


class ChatGenerator(Generator):
    """A generator that needs only a chat model's replies. Implement `replies`."""

    Options: ClassVar[type[Options]] = PromptOptions
    answers_questions = True
    reads_notes = True
    usual_search: Mapping[str, Any] = {"method": "greedy", "max_length": 60}

    def __init__(self, options: Any, *, usual_mode: Mode = "photo") -> None:
        super().__init__(options)
        self.mode: Mode = options.mode or usual_mode
        self.reads_descriptions, self.examples_wanted = self.mode == "describe", options.examples
        self._prompts = Prompts(options, self.mode)

    @abstractmethod
    def replies(self, calls: Sequence[Call], search: SearchOptions) -> Sequence[Reply]:
        """One reply for each call, in order."""

    def record(self) -> dict[str, Any]:
        options = self.options.model_dump(mode="json") | {"mode": self.mode}
        shown = {"examples": [story.id for story in self.examples]} if self.examples else {}
        return {"options": options, **shown}

    def describing_as(self, name: str) -> dict[str, Any]:
        """The `describer` settings that have this very model describe the photos."""
        own = self.options.model_fields_set - PromptOptions.model_fields.keys() | {"photo_size"}
        return {"generator": name, **{key: getattr(self.options, key) for key in own}}

    def generate(self, requests: Sequence[Request], search: SearchOptions) -> list[Generation]:
        opening = self._prompts.opening(self.examples)
        chats = [_Chat(request, self._prompts, opening, search) for request in requests]
        while waiting := [chat for chat in chats if not chat.is_over]:
            calls = [chat.next_call() for chat in waiting]
            for chat, call, reply in zip(waiting, calls, self.replies(calls, search), strict=True):
                chat.hear(replace(call.expected.read(reply), usage=reply.usage))
        return [chat.generation() for chat in chats]


@dataclass
class _Chat:
    """One request's conversation so far."""

    request: Request
    prompts: Prompts
    opening: Sequence[Message]
    search: SearchOptions
    messages: list[Message] = field(default_factory=list)
    answers: list[Generation] = field(default_factory=list)

    @property
    def turns(self) -> int:
        return 1 if self.request.question is not None else self.prompts.turns(self.request.photos)

    @property
    def is_over(self) -> bool:
        return len(self.answers) == self.turns or any(answer.fault for answer in self.answers[-1:])

    def next_call(self) -> Call:
        request, turn = self.request, len(self.answers)
        if request.question is None:
            self.messages.append(self.prompts.message(request, turn))
            *photos, text = self.prompts.message(request, turn, for_json=True).parts
        else:
            photos, text = list(request.photos), request.question
            self.messages.append(Message("user", (*photos, text)))
        count = request.sentences // self.turns
        expected = Expected(
            count=count,
            max_length=self.search.max_length,
            is_a_list=count > 1 and len(request.photos) > 1,
            is_question=request.question is not None,
            answer_format=request.answer_format,
        )
        name = f"{self.search.seed}/{request.id}/{turn}".encode(errors="replace")
        in_json = Message("user", (*photos, f"{text}\n{expected.instruction()}"))
        return Call((*self.opening, *self.messages), in_json, expected, seed=zlib.crc32(name) >> 1)

    def hear(self, answer: Generation) -> None:
        self.answers.append(answer)
        self.messages.append(Message("assistant", (" ".join(answer.sentences),)))

    def generation(self) -> Generation:
        answers = self.answers
        read, written = map(sum, zip(*(answer.usage for answer in answers), strict=True))
        if answers[-1].fault:
            return replace(answers[-1], usage=(read, written))
        return Generation(
            tuple(sentence for answer in answers for sentence in answer.sentences),
            any(answer.cut_short for answer in answers),
            aligned=all(answer.aligned for answer in answers),
            usage=(read, written),
        )
