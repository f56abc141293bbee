"""Loading a causal language model, by itself or out of an image-text model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from storyctl.api import DecoderContext, note
from storyctl.files.hub import TOKENIZER_FILES
from storyctl_plugins.decoders.pretrained.language_model import LanguageModel
from storyctl_plugins.decoders.pretrained.lora import merge_adapters
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    beyond_fast_search,
    config_of,
    in_precision,
    load_pretrained,
    loading_decoder,
    model_class,
    source_of,
)

_ROLE = "a causal language model"
PROBE = "We went for a walk."


def text_tokenizer(options: PretrainedOptions) -> tuple[Any, int]:
    """The model's own tokenizer, and the number of its logits."""
    from transformers import AutoTokenizer

    source, trust = source_of(options), options.trust_remote_code
    with loading_decoder(source, _ROLE):
        model_class(config := config_of(options), trusted=trust)
        if reason := beyond_fast_search(config, with_photos=False):
            raise ValueError(reason)
        inner = AutoTokenizer.from_pretrained(
            source.fetched(TOKENIZER_FILES), trust_remote_code=trust
        )
        if inner.eos_token_id is None:
            raise ValueError("its tokenizer has no end token")
    return inner, config.get_text_config().vocab_size


def load_text_model(
    options: PretrainedOptions, context: DecoderContext, merged: Mapping[str, Tensor] | None = None
) -> LanguageModel:
    """The frozen model under its adapters, once it has shown that it reads left to right.

    With trained adapters as `merged`, it writes faster and cannot be trained further.
    """
    source = source_of(options)
    with loading_decoder(source, _ROLE):
        whole = load_pretrained(in_precision(options, context.precision))
        if merged:
            merge_adapters(whole, merged, scale=options.alpha / options.rank)
            options = options.model_copy(update={"rank": 0})
        model, probe = LanguageModel(whole, options), context.tokenizer.encode(PROBE)
        with torch.no_grad():
            logits = whole(torch.tensor([probe], device=whole.device)).logits[0]
            model.require_same(model.embed(probe), logits)
    note(f"Language model: {source.identity}.")
    return model
