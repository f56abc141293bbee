"""A pretrained image-text model as it is, with the token search."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field

from storyctl.api import DecoderContext, DecoderGenerator, Options, note
from storyctl.options import parse_options
from storyctl_plugins.decoders.pretrained.model_choice import (
    ModelOptions,
    beyond_fast_search,
    config_of,
    loading_decoder,
    source_of,
)
from storyctl_plugins.decoders.pretrained.vlm import Vlm, VlmOptions


class VlmGeneratorOptions(VlmOptions):
    """The `vlm` decoder's settings, for writing without a run."""

    mode: Literal["photo"] = Field("photo", exclude=True)
    """It shows one photo at a time. With another mode, the `transformers` generator writes."""


class VlmGenerator(DecoderGenerator):
    """The `vlm` decoder without adapters, which needs no run."""

    Options: ClassVar[type[Options]] = VlmGeneratorOptions
    kind: ClassVar[type[Vlm]] = Vlm
    reads_notes = True
    usual_search: Mapping[str, Any] = Vlm.defaults["search"]

    @classmethod
    def stand_in(cls, options: Mapping[str, Any]) -> str | None:
        reason = None
        if options.get("mode", "photo") != "photo" or {"examples", "system"} & options.keys():
            reason = "the fast search shows one photo at a time, with no other turns"
        elif options.get("model") and not options.get("own_forward"):
            named = {key: options[key] for key in ModelOptions.model_fields.keys() & options.keys()}
            model = parse_options(ModelOptions, named, section="generator")
            with loading_decoder(source_of(model), "a model that writes text"):
                config = config_of(model)
                reason = beyond_fast_search(config, with_photos=True)
            reason = reason if hasattr(config, "vision_config") else "it reads only text"
        if reason:
            note(f"The model writes through its own generate, since {reason}.")
        return "transformers" if reason else None

    def build(self) -> Vlm:
        tokenizer = Vlm.fit_tokenizer(self._pinned, ())
        return self.kind(self._pinned, DecoderContext(tokenizer=tokenizer, streams={}))

    def most_photos(self) -> int | None:
        return Vlm.most_photos(self._pinned)

    def record(self) -> dict[str, Any]:
        return {"decoder": self._pinned.model_dump(mode="json")}

    @cached_property
    def _pinned(self) -> VlmOptions:
        return Vlm.pinned_options(self.options.model_copy(update={"rank": 0}))
