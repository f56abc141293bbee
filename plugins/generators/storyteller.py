"""The default storyteller: a `narrator` run that ships in this package. See its model card."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from safetensors.torch import load_file

from storyctl.api import Decoder, DecoderContext, Options, RunGenerator, note

RUN = Path(str(files("storyctl_plugins.generators") / "storyteller_run"))


class StorytellerOptions(Options):
    """The storyteller's settings. `tiles` is the describer's, and the others the narrator's."""

    prompt: str | None = None
    next_prompt: str | None = None
    tone: str | None = None
    dtype: Literal["auto", "fastest", "fp32", "bf16"] = "fastest"
    copy_bonus: float = Field(0.75, ge=0)
    tiles: bool = False
    mode: Literal["describe"] = Field("describe", exclude=True)


class DefaultStoryteller(RunGenerator):
    """A generator that has each photo described, and tells a story from the descriptions."""

    Options = StorytellerOptions
    options: StorytellerOptions

    def __init__(self, options: StorytellerOptions) -> None:
        super().__init__(RUN, options.model_dump())
        self.options, self.paragraph_sentences = options, 4
        self.describer = options.model_dump(include={"dtype", "tiles"}, exclude_defaults=True)

    @classmethod
    def stand_in(cls, options: Mapping[str, Any]) -> str | None:
        if options.get("mode", "describe") == "describe" and "examples" not in options:
            return None
        note("The default storyteller only describes and narrates, so a chat model writes instead.")
        return "transformers"

    def build(self) -> Decoder[Any]:
        """The narrator, with its adapter merged into the weights, which is faster."""
        narrator: Any = self._choice.cls
        options = self._choice.options
        context = DecoderContext(tokenizer=narrator.fit_tokenizer(options, ()), streams={})
        merged: Decoder[Any] = narrator(options, context, load_file(self.run.best_checkpoint()))
        return merged

    def record(self) -> dict[str, Any]:
        # Where the package is installed says nothing about the text.
        return {key: value for key, value in super().record().items() if key != "run"}
