"""Loading a causal language model, by itself or out of an image-text model."""

from typing import Any

import torch

from storyctl.api import TOKENIZER_FILES, Tokenizer, note, read_json
from storyctl_plugins.decoders.pretrained.language_model import LanguageModel
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    load_pretrained,
    loading_decoder,
    require_usable,
    source_of,
)

_ROLE = "a causal language model"
PROBE = "We went for a walk."


def text_tokenizer(options: PretrainedOptions) -> tuple[Any, int]:
    """The model's own tokenizer, and the number of its logits."""
    from transformers import AutoTokenizer

    source, trust = source_of(options), options.trust_remote_code
    with loading_decoder(source, _ROLE):
        config = require_usable(_model_class(options), options)
        inner = AutoTokenizer.from_pretrained(
            source.fetched(TOKENIZER_FILES), trust_remote_code=trust
        )
        if inner.eos_token_id is None:
            raise ValueError("its tokenizer has no end token")
    return inner, config.get_text_config().vocab_size


def load_text_model(options: PretrainedOptions, tokenizer: Tokenizer) -> LanguageModel:
    """The frozen model under its adapters, once it has shown that it reads left to right."""
    source = source_of(options)
    with loading_decoder(source, _ROLE):
        source.fetched()
        whole = load_pretrained(_model_class(options), options)
        model, probe = LanguageModel(whole, options), tokenizer.encode(PROBE)
        with torch.no_grad():
            model.require_same(model.embed(probe), whole(torch.tensor([probe])).logits[0])
    note(f"Language model: {source.identity}.")
    return model


def _model_class(options: PretrainedOptions) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    is_for_images = "vision_config" in read_json(source_of(options).folder / "config.json")
    return AutoModelForImageTextToText if is_for_images else AutoModelForCausalLM
