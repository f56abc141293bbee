"""What the chat generators share: leading a model through each story, a turn at a time."""

import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from storyctl.api import (
    Generation,
    Generator,
    Options,
    Request,
    SearchOptions,
)
from storyctl_plugins.generators.chat.answers import Expected, Reply
from storyctl_plugins.generators.chat.prompts import Message, Mode, PromptOptions, Prompts


class Call(NamedTuple):
    """A chat to go on with, and what the model should answer."""

    messages: tuple[Message, ...]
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
        else:
            self.messages.append(Message("user", (*request.photos, request.question)))
        count = request.sentences // self.turns
        expected = Expected(
            count=count,
            max_length=self.search.max_length,
            is_a_list=count > 1 and len(request.photos) > 1,
            is_question=request.question is not None,
            answer_format=request.answer_format,
        )
        name = f"{self.search.seed}/{request.id}/{turn}".encode(errors="replace")
        return Call((*self.opening, *self.messages), expected, seed=zlib.crc32(name) >> 1)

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
