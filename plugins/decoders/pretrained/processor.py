"""A model's own processor and chat template, which turn chats and photos into its inputs.

A story is a chat in which the user shows a photo, the model answers with a sentence, and so on.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from storyctl.api import StoryctlError, warn
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl_plugins.decoders.pretrained.causal import Turn
from storyctl_plugins.decoders.pretrained.model_choice import (
    ModelOptions,
    loading_decoder,
    source_of,
)

# Each family has its own name for cutting a photo into tiles.
_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_CAMERA_SIDE = 2048
_MARK = "\ue000"


class Processor:
    """A transformers processor, or a text model's tokenizer, with `tiles` applied to any family."""

    def __init__(self, options: ModelOptions, *, tiles: bool, sees: bool = True) -> None:
        from transformers import AutoProcessor, AutoTokenizer

        needs = [TOKENIZER_FILES, PROCESSOR_FILES] if sees else [TOKENIZER_FILES]
        folder = source_of(options).fetched(*needs, weights=False)
        self.inner: Any = (AutoProcessor if sees else AutoTokenizer).from_pretrained(
            folder, trust_remote_code=options.trust_remote_code
        )
        if not getattr(self.inner, "chat_template", None):
            raise ValueError("it has no chat template")
        self.tokenizer = self.inner.tokenizer if sees else self.inner
        self.tokenizer.padding_side = "left"
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        added = (token for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        self._specials = re.compile("|".join(re.escape(str(token)) for token in added) or "$^")
        pixels = getattr(self.inner, "image_processor", None)
        # A processor's own defaults beat its image processor's, so these go with every call.
        self.tiling = {switch: tiles for switch in _TILING_SWITCHES if hasattr(pixels, switch)}
        if not tiles and getattr(pixels, "image_grid_pinpoints", None):
            _without_any_resolution(pixels, str(options.model))

    def render(self, messages: Sequence[dict[str, Any]]) -> str:
        """The chat as text, up to where the next answer begins."""
        chat = self.inner.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return str(chat)

    def defused(self, text: str) -> str:
        """A user's text, in which a special token's name no longer ends a turn or shows a photo."""
        return self._specials.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def __call__(
        self, texts: Sequence[str], images: Sequence[Sequence[Image.Image]], **more: Any
    ) -> Any:
        """The model's inputs for rendered chats, padded on the left."""
        from transformers import BatchFeature

        # As in transformers' own chats, a template that has the start token does not get another.
        if (start := self.tokenizer.bos_token) and texts[0].startswith(start):
            more = {"add_special_tokens": False} | more
        if any(images):
            more |= {"images": list(map(list, images)), **self.tiling}
        inputs = self.inner(text=list(texts), padding=True, return_tensors="pt", **more)
        return BatchFeature(dict(inputs))


def _without_any_resolution(pixels: Any, name: str) -> None:
    """LLaVA-OneVision has no switch, but tiles only a photo that is alone in its chat."""
    from transformers.image_utils import make_flat_list_of_images

    if "batch_num_images" not in pixels.model_input_names:
        warn(f"{name} always cuts a photo into tiles, whatever `tiles` says.")
        return
    inherited = super(type(pixels), pixels).preprocess

    def preprocess(images: Any, **settings: Any) -> Any:
        flat: Any = make_flat_list_of_images(images)
        return inherited(flat, [2] * len(flat), **settings)

    pixels.preprocess = preprocess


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


def photo_tokens(options: ModelOptions, prompt: str, *, tiles: bool, size: int | None) -> int:
    """The tokens of one more turn with a photo, which is shrunk to `size` pixels unless tiled."""
    side = size if size and not tiles else _CAMERA_SIDE
    photo = Image.new("RGB", (side, side * 3 // 4))
    with loading_decoder(source_of(options), "a model that writes text"):
        processor = Processor(options, tiles=tiles)
        return len(processor([processor.render([question(prompt)])], [[photo]])["input_ids"][0])
