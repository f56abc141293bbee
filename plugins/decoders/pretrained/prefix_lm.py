"""Stored features, through a small mapping network, into a causal language model."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import Batch, DecoderContext, Tokenizer
from storyctl.files.hub import TOKENIZER_FILES
from storyctl_plugins.decoders.pretrained.causal import CausalDecoder, Cue, PromptEmbeddings
from storyctl_plugins.decoders.pretrained.language_model import PROBE, load_text_model
from storyctl_plugins.decoders.pretrained.model_choice import (
    PretrainedOptions,
    photos_that_fit,
    pinned,
    source_of,
)
from storyctl_plugins.decoders.pretrained.tokenizer import HFTokenizer, text_tokenizer

DEFAULT_MODEL = "openai-community/gpt2"
_BATCHES_FOR_STATISTICS = 32
# A guide moves every logit at once, so at full size it would learn faster than all the rest.
_GUIDE_SCALE = 0.25


class PrefixLmOptions(PretrainedOptions):
    """The `prefix-lm` decoder's settings."""

    prefix: int = Field(4, ge=1, le=256)
    """The number of embeddings that a photo becomes."""
    hidden: int = Field(512, ge=1, le=16384)
    """The width of the mapping network."""
    guide: bool = True
    """Adds the photo to the states that predict its words, so that a short training uses it."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """The dropout rate in the mapping network."""


class PrefixLm(CausalDecoder):
    """A decoder that puts each photo's mapped features before its sentence."""

    Options = PrefixLmOptions
    options: PrefixLmOptions
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "mle": {"rate": 1e-3, "batch_size": 8, "amsgrad": False, "clip": 1, "normalise": "tokens"},
        "rl": {"batch_size": 4, "clip": 1, "max_length": 40},
        "search": {"beam": 3, "batch_size": 16},
    }
    feature_mean: Tensor
    feature_deviation: Tensor

    @classmethod
    def pinned_options(cls, options: PrefixLmOptions) -> PrefixLmOptions:
        return pinned(options, DEFAULT_MODEL)

    @classmethod
    def check(cls, options: PrefixLmOptions) -> None:
        source_of(options).fetched(TOKENIZER_FILES, code=options.trust_remote_code)

    @classmethod
    def most_photos(cls, options: PrefixLmOptions) -> int | None:
        return photos_that_fit(options, options.prefix)

    @classmethod
    def fit_tokenizer(cls, options: PrefixLmOptions, sentences: Iterable[str]) -> Tokenizer:
        inner, size = text_tokenizer(options)
        return HFTokenizer(
            inner, end=inner.eos_token_id, size=size, gap=" ", max_tokens=options.max_tokens
        )

    def __init__(self, options: PrefixLmOptions, context: DecoderContext) -> None:
        super().__init__(options, context)
        self.model = model = load_text_model(options, context)
        opening = model.whole.config.get_text_config().bos_token_id
        self._opening = self.tokenizer.end if opening is None else opening
        self._embedding_size = float(model.embed(self.tokenizer.encode(PROBE)).std())
        self.state_width, features = model.state_width, context.streams["visual"].width
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_deviation", torch.ones(features))
        self.mapping = nn.Sequential(
            nn.Dropout(options.dropout), nn.Linear(features, options.hidden), nn.GELU()
        )
        self.to_prefix = nn.Linear(options.hidden, options.prefix * model.width)
        self.to_guide = nn.Linear(options.hidden, model.state_width) if options.guide else None
        for weight in self.to_guide.parameters() if self.to_guide else ():
            nn.init.zeros_(weight)

    def fit_features(self, batches: Iterable[Batch]) -> None:
        some = islice(batches, _BATCHES_FOR_STATISTICS)
        features = torch.cat([batch.streams["visual"].mean() for batch in some])
        deviations = features.std(dim=0, correction=0)
        self.feature_mean[:] = features.mean(dim=0)
        # A feature that hardly varies in these photos must not be blown up in others.
        self.feature_deviation[:] = deviations.clamp(min=float(deviations.mean()) / 4 or 1)

    def cues(self, batch: Batch) -> PromptEmbeddings:
        features = (batch.streams["visual"].mean() - self.feature_mean) / self.feature_deviation
        mapped, opening = self.mapping(features), self.model.embed([self._opening])
        prefixes = (self.to_prefix(mapped) * self._embedding_size).to(opening.dtype)
        by_photo = prefixes.unflatten(1, (self.options.prefix, -1)).unbind()

        def embed(cue: Cue) -> Tensor:
            return by_photo[cue.photo] if cue.place else torch.cat([opening, by_photo[cue.photo]])

        return PromptEmbeddings(
            embed, self.to_guide(mapped).float() * _GUIDE_SCALE if self.to_guide else None
        )
