"""Building a decoder plugin and its fusion, new or from a run."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.errors import StoryctlError
from storyctl.models.checkpoints import load_checkpoint
from storyctl.models.decoder import Decoder, DecoderContext
from storyctl.models.fusion import Fusion, FusionContext
from storyctl.models.vocabulary import Tokenizer
from storyctl.options import Options, parse_options
from storyctl.storage.encoder import DESCRIPTIONS, EncoderRecord, StreamShape
from storyctl.storage.runs import Run

_USUALLY_FUSED = ("visual", "language")


class FusionChoice:
    """A fusion's class with its options. `settings` holds its `name` and those options."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        options = dict(settings)
        self.name = str(options.pop("name"))
        self.cls: type[Fusion[Any]] = registry.load("fusion", self.name)
        self.options: Any = parse_options(self.cls.Options, options, section="fusion")

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": self.name, **self.options.model_dump(mode="json")}

    def streams_from(self, offered: Mapping[str, StreamShape]) -> Sequence[str]:
        named = getattr(self.options, "streams", None)
        return named or [name for name in _USUALLY_FUSED if name in offered] or _USUALLY_FUSED[:1]

    def build(self, offered: Mapping[str, StreamShape], query_width: int) -> Fusion[Any]:
        shapes = {name: offered[name] for name in self.streams_from(offered)}
        if len({shape.regions for shape in shapes.values()}) > 1:
            raise StoryctlError(
                f"The streams {', '.join(shapes)} have unequal numbers of regions.",
                hint="Choose among them with --set fusion.streams=NAME.",
            )
        widths = {name: shape.width for name, shape in shapes.items()}
        with registry.plugin_errors("fusion", self.name):
            return self.cls(self.options, FusionContext(streams=widths, query_width=query_width))


class DecoderChoice:
    """A decoder's class with its options, checked but not yet built."""

    def __init__(
        self, name: str, options: Mapping[str, Any], fusion: Mapping[str, Any] | None = None
    ) -> None:
        self.name = name
        self.cls: type[Decoder[Any]] = registry.load("decoder", name)
        parsed = parse_options(self.cls.Options, options, section="decoder")
        self.options: Options = self.cls.pinned_options(parsed)
        self.fusion = self._choose_fusion(dict(fusion or {}))

    def tokenizer_of(self, run: Run) -> Tokenizer:
        return self.cls.load_tokenizer(self.options, run.tokenizer_folder)

    def streams_from(self, encoder: EncoderRecord) -> Sequence[str]:
        return self.fusion.streams_from(encoder.streams) if self.fusion else self.cls.streams

    def can_read(self, encoder: EncoderRecord) -> bool:
        return not encoder.lacking(self.streams_from(encoder))

    def own_input(self) -> EncoderRecord | None:
        """The record of a decoder that needs no store, since it reads photos or text itself."""
        record = EncoderRecord.none(reads_descriptions=DESCRIPTIONS in self.cls.streams)
        return record if self.can_read(record) else None

    def build(
        self, tokenizer: Tokenizer, encoder: EncoderRecord, source: Path, precision: str = "auto"
    ) -> Decoder[Any]:
        """`source` is the store or the run that `encoder` describes."""
        self.require(self.streams_from(encoder), encoder, source)
        fusion = partial(self.fusion.build, encoder.streams) if self.fusion else None
        context = DecoderContext(
            tokenizer=tokenizer, streams=encoder.offered, fusion=fusion, precision=precision
        )
        with registry.plugin_errors("decoder", self.name):
            decoder = self.cls(self.options, context)
        # A class that chooses its streams by its options says which only once it is built.
        self.require(decoder.streams, encoder, source)
        return decoder

    def require(self, streams: Sequence[str], encoder: EncoderRecord, source: Path) -> None:
        if missing := encoder.lacking(streams):
            other = ", or change fusion.streams" if self.fusion else ""
            raise StoryctlError(
                f"The decoder {self.name} needs {', '.join(missing)} features, and {source} has "
                f"only {', '.join(encoder.streams)}.",
                hint=f"Extract with an encoder that gives them, such as --encoder regions{other}.",
            )

    def _choose_fusion(self, settings: dict[str, Any]) -> FusionChoice | None:
        if not settings or settings.get("name") == "none":
            return None
        if not self.cls.takes_regions:
            raise StoryctlError(
                f"The decoder {self.name} does not take regions, so it has no use for a fusion.",
                hint="Leave out --fusion, or use --decoder hierarchical or manager-worker.",
            )
        if "name" not in settings:
            raise StoryctlError(
                f"fusion.{next(iter(settings))} is set, but no fusion is chosen.",
                hint="Add --fusion NAME; `storyctl plugins` lists them.",
            )
        return FusionChoice(settings)


def stored_options(run: Run) -> dict[str, Any]:
    """Whatever a run's file says, it does not decide that a model's own code may run."""
    return {k: v for k, v in run.manifest.decoder_options.items() if k != "trust_remote_code"}


def choice_of_run(run: Run, changes: Mapping[str, Any]) -> DecoderChoice:
    """The run's decoder. Of `changes`, only its sampling options apply."""
    manifest = run.manifest
    allowed = registry.load("decoder", manifest.decoder).sampling_options
    changed = {key: value for key, value in changes.items() if key in allowed}
    if unheard := {"prompt", "tone"} & changes.keys() - changed.keys():
        raise StoryctlError(
            f"The decoder {manifest.decoder} of {run.path} takes no {unheard.pop()}.",
            hint="Leave it out, or write with a pretrained model: --model default.",
        )
    return DecoderChoice(manifest.decoder, stored_options(run) | changed, manifest.fusion)


def load_decoder(run: Run, choice: DecoderChoice) -> Decoder[Any]:
    """The run's decoder with its best weights, on the CPU."""
    weights = run.best_checkpoint()
    precision = run.manifest.settings.get("train", {}).get("precision", "auto")
    decoder = choice.build(choice.tokenizer_of(run), run.manifest.encoder, run.path, precision)
    load_checkpoint(weights, decoder)
    return decoder
