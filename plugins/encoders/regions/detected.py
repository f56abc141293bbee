"""Regions from raw photos. A substitute for the DenseCap features of Ilinykh and Dobnik 2020."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor

from storyctl.api import (
    BOXES,
    Encoder,
    Features,
    ModelSource,
    Options,
    Photo,
    StoryctlError,
    StreamShape,
    added_option,
    find_model,
    note,
    open_photo,
)
from storyctl_plugins.encoders.regions.captioner import Captioner
from storyctl_plugins.encoders.regions.densecap_phrases import (
    TEXT_ENCODER,
    DenseCapPhrases,
    Described,
)
from storyctl_plugins.encoders.regions.detector import Detector
from storyctl_plugins.encoders.regions.padding import padded
from storyctl_plugins.encoders.text_encoder import TextEncoder


class RegionsOptions(Options):
    """The options of the `regions` encoder.

    `size` is the photo's shorter side. `revisions` pins each hub model, by its option.
    """

    detector: str = "facebook/detr-resnet-50"
    regions: int = Field(50, ge=1, le=1000)
    threshold: float = Field(0.05, ge=0, le=1)
    size: int | None = Field(None, ge=64, le=4096)
    phrases: Literal["label", "caption", "densecap"] = "label"
    captioner: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    results: Path | None = None
    text_encoder: str = TEXT_ENCODER
    revisions: dict[str, str] = Field(default_factory=dict)
    batch_size: int = Field(8, ge=1)
    autocast: bool = added_option(True)


class _Loaded(NamedTuple):
    image: Image.Image
    pixels: Tensor
    described: Described | None


class RegionsEncoder(Encoder):
    """An encoder that detects a photo's regions, and gives each visual and language features."""

    Options = RegionsOptions
    options: RegionsOptions

    def __init__(self, options: RegionsOptions) -> None:
        super().__init__(options)
        if (options.phrases == "densecap") != (options.results is not None):
            raise StoryctlError(
                "encoder.phrases=densecap and encoder.results go together.",
                hint="Set both, the second to DenseCap's results.json, or neither.",
            )
        self.batch_size = options.batch_size
        self._sources: dict[str, ModelSource] = {}
        self._densecap = DenseCapPhrases(options.results) if options.results else None
        self._detector = Detector(self._find("detector"), options.size, options.autocast)
        self._text = TextEncoder(self._find("text_encoder"))
        is_captioned = options.phrases == "caption"
        self._captioner = Captioner(self._find("captioner")) if is_captioned else None
        note(
            f"Regions: up to {options.regions} from {options.detector}, each with its "
            f"{options.phrases} phrase through {options.text_encoder}. "
            "They are a substitute for DenseCap's."
        )

    @property
    def streams(self) -> dict[str, StreamShape]:
        widths = {"visual": self._detector.width, "language": self._text.width, BOXES: 4}
        return {name: StreamShape(self.options.regions, width) for name, width in widths.items()}

    def recipe(self) -> dict[str, Any]:
        phrases = self._captioner or self._densecap
        return {
            "architecture": f"{self._detector.architecture} regions",
            "weights": self._detector.digest,
            "size": self._detector.size,
            "text_encoder": self._text.digest,
            "phrases_from": phrases.digest if phrases else None,
            **self.options.model_dump(include={"regions", "threshold", "phrases"}),
        }

    def pinned_options(self) -> RegionsOptions:
        revisions = {key: s.revision for key, s in self._sources.items() if s.revision}
        results = self.options.results and self.options.results.absolute()
        return self.options.model_copy(update={"revisions": revisions, "results": results})

    def local_files(self) -> dict[str, Path]:
        return {key: source.folder for key, source in self._sources.items() if not source.revision}

    def load(self, photo: Photo) -> _Loaded:
        image = open_photo(photo.path, smallest_side=max(self._detector.size.values()))
        described = self._densecap.of(photo) if self._densecap else None
        return _Loaded(image, self._detector.pixels(image), described)

    def encode(self, loaded: Sequence[_Loaded]) -> dict[str, Features]:
        found = self._detector([p.pixels for p in loaded], [p.image.size for p in loaded])
        photos = []
        for photo, (scores, boxes, states, labels) in zip(loaded, found, strict=True):
            # Even an unsure box says more about a photo than none.
            count = np.clip((scores >= self.options.threshold).sum(), 1, self.options.regions)
            phrases = self._phrases(photo, boxes[:count], labels[:count])
            photos.append(
                {"visual": states[:count], "language": self._text(phrases), BOXES: boxes[:count]}
            )
        return padded(photos, self.streams)

    def _phrases(self, photo: _Loaded, boxes: NDArray[np.float32], labels: list[str]) -> list[str]:
        if self._captioner:
            return self._captioner(photo.image, boxes)
        return photo.described.nearest(boxes) if photo.described else labels

    def _find(self, option: str) -> ModelSource:
        name, revision = getattr(self.options, option), self.options.revisions.get(option)
        return self._sources.setdefault(option, find_model(name, revision))
