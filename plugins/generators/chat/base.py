"""What the chat generators share: leading a model through each story, a turn at a time."""

import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from storyctl.api import (
    Generation,
    Generator,
    Options,
    Request,
    SearchOptions,
)
from storyctl_plugins.generators.chat.answers import is_refusal, one_for_each, sentences_of
from storyctl_plugins.generators.chat.prompts import Message, Mode, PromptOptions, Prompts


class Call(NamedTuple):
    """A chat to go on with, for at most `max_tokens`. Text past `sentences` is not needed."""

    messages: tuple[Message, ...]
    max_tokens: int
    seed: int
    sentences: int | None = None


class Reply(NamedTuple):
    """What a model said. `fault` is why it said nothing. `usage` is tokens read and written."""

    text: str = ""
    is_cut_off: bool = False
    fault: str | None = None
    usage: tuple[int, int] = (0, 0)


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
            for chat, reply in zip(waiting, self.replies(calls, search), strict=True):
                chat.hear(reply)
        return [chat.generation() for chat in chats]


@dataclass
class _Chat:
    """One request's conversation so far."""

    request: Request
    prompts: Prompts
    opening: Sequence[Message]
    search: SearchOptions
    messages: list[Message] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    cut_short: bool = False
    aligned: bool = True
    fault: str | None = None

    @property
    def turns(self) -> int:
        return 1 if self.request.question is not None else self.prompts.turns(self.request.photos)

    @property
    def is_over(self) -> bool:
        return bool(self.fault) or len(self.replies) == self.turns

    @property
    def wanted(self) -> int:
        """The sentences that one turn should give."""
        return self.request.sentences // self.turns

    @property
    def is_a_list(self) -> bool:
        return self.wanted > 1 and len(self.request.photos) > 1

    def next_call(self) -> Call:
        request, turn = self.request, len(self.replies)
        if request.question is None:
            self.messages.append(self.prompts.message(request, turn))
        else:
            self.messages.append(Message("user", (*request.photos, request.question)))
        name = f"{self.search.seed}/{request.id}/{turn}".encode(errors="replace")
        return Call(
            (*self.opening, *self.messages),
            max_tokens=self.search.max_length * self.wanted,
            seed=zlib.crc32(name) >> 1,
            sentences=None if self.is_a_list or request.question is not None else self.wanted,
        )

    def hear(self, reply: Reply) -> None:
        self.replies.append(reply)
        is_question = self.request.question is not None
        found = [reply.text.strip()] if is_question else sentences_of(reply.text)
        self.fault = reply.fault or _fault_in(reply, any(found))
        if self.fault:
            return
        if self.is_a_list:
            listed = one_for_each(reply.text, self.wanted)
            kept, self.aligned = listed or found, listed is not None
        else:
            kept = found[: self.wanted]
            self.aligned &= len(kept) == self.wanted
        # A limit that fell after the sentences that are kept has cut nothing.
        self.cut_short |= reply.is_cut_off and (self.is_a_list or len(found) == len(kept))
        self.sentences += kept
        self.messages.append(Message("assistant", (" ".join(kept),)))

    def generation(self) -> Generation:
        read, written = map(sum, zip(*(reply.usage for reply in self.replies), strict=True))
        if self.fault:
            return Generation((), fault=self.fault, usage=(read, written))
        return Generation(
            tuple(self.sentences), self.cut_short, aligned=self.aligned, usage=(read, written)
        )


def _fault_in(reply: Reply, has_text: bool) -> str | None:
    if is_refusal(reply.text):
        return "the model refused"
    if not has_text and reply.is_cut_off:
        return "the model reached its limit before it answered (raise --max-length)"
    return None if has_text else "the answer was empty"
