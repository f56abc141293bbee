"""How many photos of one story fit in a model's context, estimated without its weights."""

from PIL import Image

from storyctl_plugins.decoders.pretrained.chat import question
from storyctl_plugins.decoders.pretrained.model_choice import (
    ModelOptions,
    config_of,
    loading_decoder,
    source_of,
)
from storyctl_plugins.decoders.pretrained.processor import Processor

DESCRIPTION_TOKENS = 20
"""A usual description, with the marks around it."""

_SENTENCE_TOKENS = 22
_CAMERA_SIDE = 2048
_ROLE = "a model that writes text"


def photos_that_fit(options: ModelOptions, cue_tokens: int) -> int | None:
    """The photos that fit if each takes `cue_tokens` and a sentence, or None without a limit."""
    with loading_decoder(source_of(options), _ROLE):
        context = getattr(config_of(options).get_text_config(), "max_position_embeddings", None)
    return context // (cue_tokens + _SENTENCE_TOKENS) if context else None


def photo_tokens(options: ModelOptions, prompt: str, *, tiles: bool, size: int | None) -> int:
    """The tokens of one more turn with a photo, which is shrunk to `size` pixels unless tiled."""
    side = size if size and not tiles else _CAMERA_SIDE
    photo = Image.new("RGB", (side, side * 3 // 4))
    with loading_decoder(source_of(options), _ROLE):
        processor = Processor(options, tiles=tiles)
        return len(processor([processor.render([question(prompt)])], [[photo]])["input_ids"][0])
