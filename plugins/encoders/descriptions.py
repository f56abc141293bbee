"""Photos' descriptions as features: a text encoder's mean hidden state over each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from storyctl.api import (
    BadPhotoError,
    Encoder,
    Features,
    Options,
    Photo,
    StreamShape,
    find_model,
    tidy,
)
from storyctl_plugins.encoders.text_encoder import TextEncoder


class DescriptionsOptions(Options):
    """The encoder's settings. `text_encoder` is a BERT-like hub model or folder."""

    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    text_encoder_revision: str | None = None


class DescriptionsEncoder(Encoder):
    """An encoder that gives one `language` vector for each photo's description."""

    Options = DescriptionsOptions
    options: DescriptionsOptions
    reads_descriptions = True
    batch_size = 256

    def __init__(self, options: DescriptionsOptions) -> None:
        super().__init__(options)
        self._source = find_model(options.text_encoder, options.text_encoder_revision)
        self._encoder = TextEncoder(self._source)

    @property
    def streams(self) -> Mapping[str, StreamShape]:
        return {"language": StreamShape(1, self._encoder.width)}

    def recipe(self) -> Mapping[str, Any]:
        return {"text_encoder": self._encoder.digest, "pooling": "mean"}

    def load(self, photo: Photo) -> str:
        if not photo.description:
            raise BadPhotoError("it has no description")
        return tidy(photo.description)

    def encode(self, loaded: Sequence[str]) -> Mapping[str, Features]:
        return {"language": Features(self._encoder(loaded)[:, None])}

    def pinned_options(self) -> DescriptionsOptions:
        return self.options.model_copy(update={"text_encoder_revision": self._source.revision})

    def local_files(self) -> Mapping[str, Path]:
        return {} if self._source.revision else {"text_encoder": self._source.folder}
