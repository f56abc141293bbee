"""A captioning model's few words about each crop of a photo."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from storyctl.api import ModelSource, best_device, load_frozen, loading_model
from storyctl.files.hub.models import PROCESSOR_FILES, TOKENIZER_FILES
from storyctl_plugins.encoders.regions.detector import crops_of
from storyctl_plugins.encoders.weights import weights_digest

_PROMPT = "Say in a few words what this shows."
# DenseCap's phrases have the same limit.
_MOST_TOKENS = 15
_CROPS_AT_ONCE = 10


class Captioner:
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
