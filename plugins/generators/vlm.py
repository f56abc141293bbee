"""A pretrained image-text model as it is, with the token search."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from storyctl.api import DecoderContext, DecoderGenerator, Options
from storyctl_plugins.decoders.pretrained.model_choice import Dtype
from storyctl_plugins.decoders.pretrained.vlm import Vlm, VlmOptions


class VlmGenerator(DecoderGenerator):
    """The `vlm` decoder without adapters, which needs no run."""

    Options: ClassVar[type[Options]] = VlmOptions
    usual_search: Mapping[str, Any] = Vlm.defaults["search"]

    def build(self) -> Vlm:
        tokenizer = Vlm.fit_tokenizer(self._pinned, ())
        return Vlm(self._pinned, DecoderContext(tokenizer=tokenizer, streams={}))

    def record(self) -> dict[str, Any]:
        return {"decoder": self._pinned.model_dump(mode="json")}

    @cached_property
    def _pinned(self) -> VlmOptions:
        return Vlm.pinned_options(self.options.model_copy(update={"rank": 0}))


class CaptionerOptions(VlmOptions):
    """The `vlm` decoder's settings, with a model that describes well."""

    model: str | None = "HuggingFaceTB/SmolVLM-500M-Instruct"
    dtype: Dtype = "fastest"


class Captioner(VlmGenerator):
    """A `vlm` generator that is set up for one short, whole sentence."""

    Options = CaptionerOptions
    usual_search: Mapping[str, Any] = {
        "method": "greedy",
        "min_length": 3,
        "soft_length": 0,
        "max_length": 40,
        "whole_sentences": True,
        "block_ngrams": 4,
        "batch_size": 8,
    }
