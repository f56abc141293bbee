"""Building a decoder plugin, new or from a run."""

from collections.abc import Mapping
from typing import Any

from storyctl import registry
from storyctl.contracts.tokenizer import Tokenizer
from storyctl.errors import StoryctlError
from storyctl.nn.decoder import Decoder, DecoderContext
from storyctl.options import Options, parse_options
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.runs import Run
from storyctl.training.checkpoints import load_checkpoint


class DecoderChoice:
    """A decoder's class with its options, checked but not yet built."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self.kind: type[Decoder[Any]] = registry.load("decoder", name)
        self.options: Options = parse_options(self.kind.Options, options, section="decoder")

    def tokenizer_of(self, run: Run) -> Tokenizer:
        return self.kind.load_tokenizer(self.options, run.tokenizer_folder)

    def build(self, tokenizer: Tokenizer, encoder: EncoderRecord) -> Decoder[Any]:
        # A class that chooses its streams by its options says which only once it is built.
        self._require(self.kind.streams, encoder)
        context = DecoderContext(tokenizer=tokenizer, streams=encoder.streams)
        decoder = self.kind(self.options, context)
        self._require(decoder.streams, encoder)
        return decoder

    def _require(self, streams: Any, encoder: EncoderRecord) -> None:
        if missing := [stream for stream in streams if stream not in encoder.streams]:
            raise StoryctlError(
                f"The decoder {self.name} needs {', '.join(missing)} features, and the encoder "
                f"{encoder.name} gave only {', '.join(encoder.streams)}.",
                hint="Extract with an encoder that provides them; `storyctl plugins` lists all.",
            )


def load_decoder(run: Run) -> Decoder[Any]:
    """The run's decoder with its best weights, on the CPU."""
    choice = DecoderChoice(run.manifest.decoder, run.manifest.decoder_options)
    weights = run.best_checkpoint()
    decoder = choice.build(choice.tokenizer_of(run), run.manifest.encoder)
    load_checkpoint(weights, decoder)
    return decoder
