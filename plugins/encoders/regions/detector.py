"""A DETR-like detector, whose queries' last states describe the boxes that they found."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from storyctl.api import ModelSource, best_device, load_frozen, loading_model
from storyctl.files.hub.models import PROCESSOR_FILES
from storyctl_plugins.encoders.folded_resnet import FoldedResNet
from storyctl_plugins.encoders.network import half_on_cuda
from storyctl_plugins.encoders.weights import weights_digest

_LONGEST_OVER_SHORTEST = 1333 / 800
_SMALLEST_CROP = 8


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
