"""A story as a chat: the user shows a photo, the model answers with a sentence, and so on."""

from typing import Any, NamedTuple

from storyctl.api import StoryctlError
from storyctl_plugins.decoders.pretrained.causal import Turn
from storyctl_plugins.decoders.pretrained.processor import Processor

_MARK = "\ue000"


class Around(NamedTuple):
    """The tokens on either side of a cue's photo."""

    before: list[int]
    after: list[int]


def question(prompt: str) -> dict[str, Any]:
    return {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}


def answer(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


class Chat:
    """A model's own chat template, cut into cues. `gap` is what it puts before an answer."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._tokenizer = processor, processor.tokenizer
        self.image_token = str(getattr(processor.inner, "image_token", ""))
        opening, head, self._closing = self._render("", "")
        self.gap = head[len(opening) :] if head.startswith(opening) else ""

    def end_token(self, usual: int) -> int:
        """The token that closes an answer, where the template has one."""
        first = self._tokenizer.encode(self._closing, add_special_tokens=False)[0]
        added = self._tokenizer.added_tokens_decoder.get(first)
        is_end = added is not None and added.special and str(added) != self.image_token
        return int(first) if is_end else usual

    def texts(self, prompts: dict[Turn, str]) -> dict[Turn, str]:
        """Each kind of turn as the template writes it, from the end of the answer before it."""
        texts = {turn: self._render(prompt, "")[0] for turn, prompt in prompts.items()}
        texts["next-photo"] = self._render("", prompts["next-photo"])[2]
        return texts

    def cues(self, prompts: dict[Turn, str]) -> dict[Turn, Around]:
        texts = self.texts(prompts)
        return {turn: self._around(text, turn != "next-photo") for turn, text in texts.items()}

    def _render(self, first: str, second: str) -> tuple[str, str, str]:
        """The first cue, all before the first answer, and all between it and the second."""
        messages = [question(first), answer(_MARK), question(second)]
        opening, both = map(self._processor.render, (messages[:1], messages))
        head, _, tail = both.partition(_MARK)
        return opening, head, tail

    def _around(self, text: str, is_first: bool) -> Around:
        lacks_start = is_first and not text.startswith(self._tokenizer.bos_token or "")
        tokens = self._tokenizer.encode(text, add_special_tokens=lacks_start)
        photo = self._tokenizer.convert_tokens_to_ids(self.image_token)
        if tokens.count(photo) != 1:
            raise StoryctlError(
                f"A turn of the chat must hold {self.image_token} exactly once.",
                hint="Take it out of the prompt, or choose a model whose template places photos.",
            )
        return Around(tokens[: tokens.index(photo)], tokens[tokens.index(photo) + 1 :])
