"""A model's own processor, which turns chats and photos into its inputs."""

import re
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from storyctl.api import warn
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl_plugins.decoders.pretrained.model_choice import ModelOptions, source_of

# Each family has its own name for cutting a photo into tiles.
_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")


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

    def __call__(self, texts: Sequence[str], images: Sequence[Sequence[Image]], **more: Any) -> Any:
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
