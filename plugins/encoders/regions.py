"""The `regions` encoder: a detector's boxes, each with visual features and a phrase.

It is a substitute for the DenseCap features of Ilinykh and Dobnik 2020.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    BOXES,
    Encoder,
    Features,
    ModelSource,
    Options,
    Photo,
    StoryctlError,
    StreamShape,
    best_device,
    find_model,
    load_frozen,
    loading_model,
    note,
    open_photo,
)
from storyctl.files.hub import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl_plugins.encoders.densecap_phrases import TEXT_ENCODER, DenseCapPhrases, Described
from storyctl_plugins.encoders.descriptions import TextEncoder
from storyctl_plugins.encoders.network import half_on_cuda, weights_digest
from storyctl_plugins.encoders.region_arrays import padded
from storyctl_plugins.encoders.resnet import FoldedResNet

_LONGEST_OVER_SHORTEST = 1333 / 800
_SMALLEST_CROP = 8

_PROMPT = "Say in a few words what this shows."
# DenseCap's phrases have the same limit.
_MOST_TOKENS = 15
_CROPS_AT_ONCE = 10


class Detections(NamedTuple):
    """The regions found in one photo, surest first. `boxes` are as in the stream of that name."""

    scores: NDArray[np.float32]
    boxes: NDArray[np.float32]
    states: NDArray[np.float32]
    labels: list[str]


class Detector:
    """A pretrained object detector that gives each region's box, label and hidden state."""

    def __init__(self, source: ModelSource, size: int | None, autocast: bool = True) -> None:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        self._autocast = autocast
        folder = source.fetched(PROCESSOR_FILES)
        hint = "Name a DETR-like encoder.detector, such as facebook/detr-resnet-50."
        with loading_model(source.name, "a detector", hint=hint):
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            self._model = model = load_frozen(AutoModelForObjectDetection, source)
            self.architecture = model.config.model_type
            self.digest = weights_digest(model.state_dict())
            self.size = {key: side for key, side in dict(self._processor.size).items() if side}
            if size and "shortest_edge" in self.size:
                longest = round(size * _LONGEST_OVER_SHORTEST)
                self.size = {"shortest_edge": size, "longest_edge": longest}
            elif size:
                self.size = {"height": size, "width": size}
            _fold_backbone(model)
            model.to(best_device())
            blank = Image.new("RGB", (64, 64))
            self.width = self([self.pixels(blank)], [blank.size])[0].states.shape[1]

    def pixels(self, image: Image.Image) -> Tensor:
        return self._processor(image, size=self.size, return_tensors="pt")["pixel_values"]

    @torch.inference_mode()
    def __call__(
        self, photos: Sequence[Tensor], sizes: Sequence[tuple[int, int]]
    ) -> list[Detections]:
        # Only photos of one shape run together, because padding would change what is found.
        by_shape: dict[torch.Size, list[int]] = defaultdict(list)
        for row, pixels in enumerate(photos):
            by_shape[pixels.shape].append(row)
        found = {}
        for rows in by_shape.values():
            batch = torch.cat([photos[row] for row in rows]).to(self._model.device)
            with half_on_cuda(batch.device, self._autocast):
                outputs = self._model(pixel_values=batch)
            wanted = outputs.logits, outputs.pred_boxes, outputs.last_hidden_state
            parts = (part.float().cpu() for part in wanted)
            for row, logits, boxes, states in zip(rows, *parts, strict=True):
                found[row] = self._detections(logits, boxes, states, sizes[row])
        return [found[row] for row in range(len(photos))]

    def _detections(
        self, logits: Tensor, boxes: Tensor, states: Tensor, size: tuple[int, int]
    ) -> Detections:
        names = self._model.config.id2label
        # DETR has a last class for "nothing". Its successors score each class by itself.
        chances = (
            logits.softmax(dim=1)[:, :-1] if logits.shape[1] > len(names) else logits.sigmoid()
        )
        scores, labels = chances.max(dim=1)
        order = scores.argsort(descending=True, stable=True)
        centres, halves = boxes[order, :2], boxes[order, 2:] / 2
        corners = torch.cat([centres - halves, centres + halves], dim=1).clamp(0, 1)
        return Detections(
            scores=scores[order].numpy(),
            boxes=(corners * torch.tensor(size * 2) / max(size)).numpy(),
            states=states[-len(logits) :][order].numpy(),
            labels=[names[label] for label in labels[order].tolist()],
        )


def crops_of(image: Image.Image, boxes: NDArray[np.float32]) -> list[Image.Image]:
    corners = boxes * max(image.size)
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + _SMALLEST_CROP)
    return [image.crop(tuple(box)) for box in corners.tolist()]


class _LastMap(nn.Module):
    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.resnet = FoldedResNet(resnet)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [self.resnet.feature_map(pixels)]


def _fold_backbone(model: Any) -> None:
    """Replace DETR's backbone with a folded ResNet.

    DETR spends most of its time in a plain ResNet, of which it reads only the last map.
    """
    backbone = getattr(getattr(model.config, "backbone_config", None), "backbone", None)
    if model.config.model_type == "detr" and backbone in ("resnet50", "resnet101"):
        model.model.backbone.model = _LastMap(model.model.backbone.model)


class CropCaptioner:
    """A captioning model that writes a short phrase for each crop of a photo."""

    def __init__(self, source: ModelSource) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        folder = source.fetched(PROCESSOR_FILES, TOKENIZER_FILES)
        hint = "Name an image-to-text model as encoder.captioner."
        with loading_model(source.name, "a captioner", hint=hint):
            self._processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self._model = load_frozen(AutoModelForImageTextToText, source)
            self.digest = weights_digest(self._model.state_dict())
            self._model.to(best_device())
        self._processor.image_processor.do_image_splitting = False
        self._processor.tokenizer.padding_side = "left"

    def __call__(self, image: Image.Image, boxes: NDArray[np.float32]) -> list[str]:
        crops = crops_of(image, boxes)
        starts = range(0, len(crops), _CROPS_AT_ONCE)
        return [text for at in starts for text in self._describe(crops[at : at + _CROPS_AT_ONCE])]

    @torch.inference_mode()
    def _describe(self, crops: list[Image.Image]) -> list[str]:
        processor, skipped = self._processor, 0
        if getattr(processor, "chat_template", None):
            content = [{"type": "image"}, {"type": "text", "text": _PROMPT}]
            prompt = processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
            inputs = processor(
                text=[prompt] * len(crops),
                images=[[crop] for crop in crops],
                padding=True,
                return_tensors="pt",
            )
            skipped = inputs["input_ids"].shape[1]
        else:
            inputs = processor(images=crops, return_tensors="pt")
        written = self._model.generate(
            **inputs.to(self._model.device), max_new_tokens=_MOST_TOKENS, do_sample=False
        )
        texts = processor.batch_decode(written[:, skipped:], skip_special_tokens=True)
        return [text.strip() for text in texts]


class RegionsOptions(Options):
    """The options of the `regions` encoder."""

    detector: str = "facebook/detr-resnet-50"
    """A DETR-like model. A box's visual feature is the last state of its query."""
    regions: int = Field(50, ge=1, le=1000)
    """The most boxes that are kept of a photo."""
    threshold: float = Field(0.05, ge=0, le=1)
    """The lowest score of a box. The best box is always kept."""
    size: int | None = Field(None, ge=64, le=4096)
    """The photo's shorter side in pixels. The default is the detector's own."""
    phrases: Literal["label", "caption", "densecap"] = "label"
    """A box's phrase: the detector's label, a slow caption of the crop, or DenseCap's."""
    captioner: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """The model that describes the crops, with `phrases=caption`."""
    results: Path | None = None
    """DenseCap's `results.json`. A box takes the phrase whose box overlaps it most."""
    text_encoder: str = TEXT_ENCODER
    """The model whose mean hidden state over the phrase is the language feature."""
    revisions: dict[str, str] = Field(default_factory=dict)
    """The hub revision of `detector`, `captioner` and `text_encoder`, under those keys."""
    batch_size: int = Field(8, ge=1)
    """The number of photos that are encoded at once."""
    autocast: bool = True
    """Has CUDA compute in float16, the type in which features are stored."""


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
        self._captioner = CropCaptioner(self._find("captioner")) if is_captioned else None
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
