"""A transformers image-text model, led through a story a photo at a time."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from storyctl.api import (
    PROCESSOR_FILES,
    TOKENIZER_FILES,
    BadPhotoError,
    Batch,
    DecoderContext,
    Photo,
    PhotoCache,
    StoryctlError,
    Tokenizer,
    best_device,
    note,
    open_photo,
)
from storyctl_plugins.decoders.pretrained.causal import CausalDecoder, PromptEmbeddings, Turn
from storyctl_plugins.decoders.pretrained.chat import Chat
from storyctl_plugins.decoders.pretrained.language_model import LanguageModel
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    load_pretrained,
    loading_decoder,
    pinned,
    require_usable,
    source_of,
    weights_type,
)
from storyctl_plugins.decoders.pretrained.pieces import HFTokenizer

# On a CPU even the smallest takes seconds a photo. On a GPU the largest of its family is quick.
DEFAULT_MODELS = {
    "cpu": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "cuda": "HuggingFaceTB/SmolVLM-Instruct",
}
_ROLE = "an image-text model"
_STORY = "Write the first sentence of a story about this photo."
_NEXT = "Write the next sentence of the story, about this photo."
_PARAGRAPH = "Describe this photo in one paragraph."


class VlmOptions(PretrainedOptions):
    """The `vlm` decoder's settings.

    `prompt` goes with the first photo, and `next_prompt` with each later one.
    `tiles` lets the model cut a photo into parts, which shows more detail at many times the cost.
    """

    prompt: str | None = None
    next_prompt: str | None = None
    tone: str | None = None
    tiles: bool = False

    @property
    def prompts(self) -> dict[Turn, str]:
        tone = f" Make it {self.tone.strip().rstrip('.')}." if self.tone else ""
        return {
            "story": (self.prompt or _STORY) + tone,
            "paragraph": (self.prompt or _PARAGRAPH) + tone,
            "next-photo": (self.next_prompt or self.prompt or _NEXT) + tone,
        }


class _EmbeddedError(Exception):
    """Stops the model once it has turned a photo into embeddings."""


class Vlm(CausalDecoder):
    """A decoder that shows a chat model one photo in each turn, and takes one sentence."""

    Options = VlmOptions
    options: VlmOptions
    streams = ()
    sampling_options: ClassVar[Sequence[str]] = (
        "prompt",
        "next_prompt",
        "tone",
        "trust_remote_code",
    )
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "mle": {"rate": 2e-4, "batch_size": 4, "amsgrad": False, "clip": 1, "normalise": "tokens"},
        "rl": {"batch_size": 2, "clip": 1, "min_length": 3, "soft_length": 0, "max_length": 40},
        "search": {
            "method": "greedy",
            "min_length": 7,
            "soft_length": 0,
            "whole_sentences": True,
            "distinct_sentences": True,
            "block_ngrams": 6,
            "reuse_penalty": 2,
            "batch_size": 8,
        },
    }

    @classmethod
    def pinned_options(cls, options: VlmOptions) -> VlmOptions:
        if options.model is None:
            device = best_device().type
            note(
                f"Model: {DEFAULT_MODELS[device]}, the default on {device}. --model names another."
            )
        return pinned(options, DEFAULT_MODELS[best_device().type])

    @classmethod
    def check(cls, options: VlmOptions) -> None:
        source_of(options).fetched(TOKENIZER_FILES, PROCESSOR_FILES, code=options.trust_remote_code)

    @classmethod
    def fit_tokenizer(cls, options: VlmOptions, sentences: Iterable[str]) -> Tokenizer:
        from transformers import AutoModelForImageTextToText as Model

        source = source_of(options)
        with loading_decoder(source, _ROLE):
            config = require_usable(Model, options)
            chat = Chat(processor := _processor(options))
            return HFTokenizer(
                processor.tokenizer,
                end=chat.end_token(processor.tokenizer.eos_token_id),
                size=config.get_text_config().vocab_size,
                gap=chat.gap,
                max_tokens=options.max_tokens,
                # Inside a quotation no full stop ends the sentence, and a model runs on and on.
                unwritten='"“”',
            )

    def __init__(self, options: VlmOptions, context: DecoderContext) -> None:
        from transformers import AutoModelForImageTextToText as Model

        super().__init__(options, context)
        source, dtype = source_of(options), weights_type(options.dtype)
        with loading_decoder(source, _ROLE):
            self.processor = _processor(options)
            self._chat = Chat(self.processor)
            self._around = self._chat.cues(options.prompts)
            source.fetched()
            self.model = LanguageModel(load_pretrained(Model, options), options)
        self.state_width, self._is_checked = self.model.state_width, False
        self._cache = PhotoCache(
            options.model_dump(include={"model", "revision", "tiles"}) | {"type": str(dtype)}
        )

    def cues(self, batch: Batch) -> PromptEmbeddings:
        @cache
        def embed(photo: int, turn: Turn) -> Tensor:
            # A paragraph's sentences follow one another within one answer.
            if turn == "next-sentence":
                return self.model.embed([])
            before, after = map(self.model.embed, self._around[turn])
            return torch.cat([before, self._embedded(batch.photos[photo]).to(before), after])

        return PromptEmbeddings(lambda cue: embed(cue.photo, cue.turn))

    def _embedded(self, photo: Photo) -> Tensor:
        try:
            if (embedded := self._cache.get(photo)) is None:
                self._cache.put(photo, embedded := self._encode(photo))
        except BadPhotoError as error:
            raise StoryctlError(
                f"{photo.path or photo.id} cannot be used: {error.message}.", hint="Replace it."
            ) from None
        return embedded

    @torch.no_grad()
    def _encode(self, photo: Photo) -> Tensor:
        """What the model would hand its language part in place of the photo's token."""
        image, whole, found = open_photo(photo.path), self.model.whole, []

        def catch(module: Any, arguments: Any, keywords: dict[str, Any]) -> None:
            found.append(keywords["inputs_embeds"][0])
            if self._is_checked:
                raise _EmbeddedError

        with (
            loading_decoder(source_of(self.options), _ROLE),
            torch.autocast(whole.device.type, enabled=False),
        ):
            inputs = self.processor(
                text=[self._chat.image_token],
                images=[[image]],
                add_special_tokens=False,
                return_tensors="pt",
            ).to(whole.device, whole.dtype)
            logits = None
            with (
                self.model.body.register_forward_pre_hook(catch, with_kwargs=True),
                suppress(_EmbeddedError),
            ):
                logits = whole(**inputs, use_cache=False).logits[0]
            if logits is not None:
                self.model.require_same(found[0], logits)
                self._is_checked = True
        return found[0]


def _processor(options: VlmOptions) -> Any:
    from transformers import AutoProcessor

    folder = source_of(options).fetched(TOKENIZER_FILES, PROCESSOR_FILES, weights=False)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=options.trust_remote_code)
    for switch in ("do_image_splitting", "crop_to_patches"):
        if hasattr(processor.image_processor, switch):
            setattr(processor.image_processor, switch, options.tiles)
    return processor
