"""The messages that ask a chat model for a story, in each of the three modes."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from storyctl.api import Options, Photo, Request, Story, as_prose, tidy
from storyctl_plugins.decoders.pretrained.notes import with_notes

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
_PLACEHOLDER = re.compile(r"\{(count|number|descriptions)\}")


class PromptOptions(Options):
    """How a chat model is asked.

    `prompt` replaces the usual request, and `next_prompt` the one for each later photo in the mode
    `photo`. They may hold `{count}`, `{number}` and `{descriptions}`. `system` is a system message.
    `examples` is the number of training stories to show first. A photo is shrunk until its longer
    side is at most `photo_size` pixels.
    """

    mode: Mode | None = None
    prompt: str | None = None
    next_prompt: str | None = None
    tone: str | None = None
    system: str | None = None
    examples: int = Field(0, ge=0, le=100)
    photo_size: int = Field(768, ge=16)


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

    def message(self, request: Request, turn: int) -> Message:
        """What the user says in one turn. The owner's note comes once, in the first."""
        photos = request.photos
        options, is_paragraph = self._options, len(photos) == 1
        usual: str = "next" if turn else self._mode
        if is_paragraph:
            usual = "described paragraph" if self._mode == "describe" else "paragraph"
        template = (turn and options.next_prompt) or options.prompt or _PROMPTS[usual]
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
