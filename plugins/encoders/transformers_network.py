"""Any transformers vision model as a backbone, or the image tower of a CLIP-like one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from PIL import Image
from PIL.Image import Resampling
from torch import Tensor, nn

from storyctl.api import StoryctlError, note
from storyctl.errors import first_line
from storyctl.files.hub import is_local, quiet_transformers, require_hub
from storyctl.models.fast.linear import speed_up_linears
from storyctl_plugins.encoders.network import (
    Network,
    does_not_fit,
    get_weights,
    require_fit,
    weights_digest,
)


def load_transformers(name: str, weights_name: str | None, revision: str | None) -> Network:
    """Load a transformers vision model as a backbone.

    `name` is a hub name, whose commit is `revision`, or a folder. Remote code never runs.
    """
    with quiet_transformers(), _explained(name):
        try:
            processor, model, report = _load(name, weights_name, revision, download=False)
        except OSError:
            if is_local(name):
                raise
            require_hub(name, revision)
            note(f"Downloading {name}.")
            processor, model, report = _load(name, weights_name, revision, download=True)

        source = weights_name or name
        if report["mismatched_keys"]:
            raise does_not_fit(source, name, "shapes differ")
        # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
        untrained = {key for key in report["missing_keys"] if key.startswith("pooler.")}
        prefix = f"{model.base_model_prefix}."
        unused = [key.removeprefix(prefix) for key in report["unexpected_keys"]]
        require_fit(model, source, name, set(report["missing_keys"]) - untrained, unused)
        speed_up_linears(model)
        size, crop_fraction = _input_size(processor)
        mean, std, is_bgr = _colour_scale(processor, size)
        module = _Pooled(model.eval(), size, pooler_is_trained=not untrained, is_bgr=is_bgr)
    resampling = getattr(processor, "resample", None)
    return Network(
        module=module,
        last_states=module.last_states,
        architecture=f"transformers/{model.config.model_type}",
        weights=source,
        digest=weights_digest({k: v for k, v in model.state_dict().items() if k not in untrained}),
        revision=revision,
        pooling=module.pooling,
        size=size,
        mean=mean,
        std=std,
        resampling=Resampling.BILINEAR if resampling is None else Resampling(int(resampling)),
        crop_fraction=crop_fraction,
        arguments={"channels": "bgr"} if is_bgr else {},
    )


def _load(
    name: str, weights_name: str | None, revision: str | None, *, download: bool
) -> tuple[Any, Any, dict[str, Any]]:
    """The image processor, the model, and the report of which weights went where."""
    import transformers

    source: dict[str, Any] = {
        "revision": revision,
        "trust_remote_code": False,
        "local_files_only": not download,
    }
    config = transformers.AutoConfig.from_pretrained(name, **source)
    processor = transformers.AutoImageProcessor.from_pretrained(name, **source)
    if config.model_type == "vit_mae":
        # It would hide three quarters of each photo, at random, even in evaluation.
        config.mask_ratio = 0.0
    loading = {
        "config": config,
        "dtype": torch.float32,
        "output_loading_info": True,
        "use_kernels": False,
        "ignore_mismatched_sizes": True,
    }
    if weights_name:
        cls: Any = transformers.MODEL_MAPPING[type(config)]
        tensors = get_weights(weights_name, None).tensors
        model, report = cls.from_pretrained(None, state_dict=tensors, **loading)
    else:
        model, report = transformers.AutoModel.from_pretrained(name, **source, **loading)
    return processor, model, report


class _Pooled(nn.Module):
    def __init__(self, model: Any, size: int, *, pooler_is_trained: bool, is_bgr: bool) -> None:
        super().__init__()
        self.model, self._is_bgr = model, is_bgr
        self.pooling = "image-embedding"
        if not hasattr(model, "get_image_features"):
            with torch.no_grad():
                outputs = model(pixel_values=torch.zeros(1, 3, size, size))
            if pooler_is_trained and getattr(outputs, "pooler_output", None) is not None:
                self.pooling = "pooler"
            else:
                has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
                self.pooling = "class-token" if has_class_token else "mean"

    def last_states(self, pixels: Tensor) -> Tensor:
        tower = getattr(self.model, "vision_model", self.model)
        return tower(pixel_values=pixels.flip(1) if self._is_bgr else pixels).last_hidden_state

    def forward(self, pixels: Tensor) -> Tensor:
        if self._is_bgr:
            pixels = pixels.flip(1)
        if self.pooling == "image-embedding":
            embedded = self.model.get_image_features(pixel_values=pixels)
            return getattr(embedded, "pooler_output", embedded)
        outputs = self.model(pixel_values=pixels)
        if self.pooling == "pooler":
            return outputs.pooler_output.flatten(1)
        states = outputs.last_hidden_state
        if self.pooling == "class-token":
            return states[:, 0]
        return states.mean(dim=(2, 3) if states.ndim == 4 else 1)


def _input_size(processor: Any) -> tuple[int, float]:
    """The side that the model sees, and the share of the resized photo that its crop keeps."""
    resized = processor.size.get("height") or processor.size.get("shortest_edge") or 224
    if getattr(processor, "do_center_crop", False):
        cropped = processor.crop_size["height"]
        return cropped, min(1.0, cropped / resized)
    return resized, getattr(processor, "crop_pct", None) or 1.0


def _colour_scale(processor: Any, size: int) -> tuple[tuple[float, ...], tuple[float, ...], bool]:
    """The mean and deviation that the processor really applies, and whether it gives BGR.

    They are measured, because some processors rescale twice or shift besides what they declare.
    """
    swatches = [Image.new("RGB", (size, size), colour) for colour in ("black", "white", "red")]
    pixels = processor(images=swatches, return_tensors="pt")["pixel_values"].double()
    centres = pixels[:, :, size // 2, size // 2]
    is_bgr = int((centres[2] - centres[0]).argmax()) == 2
    black, white, _ = centres.flip(1) if is_bgr else centres
    std = 1 / (white - black)
    mean = -black * std

    def steady(measured: Tensor, declared: Any) -> tuple[float, ...]:
        # Rounding errors differ between machines, and must stay out of the fingerprint.
        values = measured.tolist()
        if np.shape(declared) == (3,) and np.allclose(values, declared, atol=1e-5):
            return tuple(declared)
        return tuple(round(value, 5) + 0.0 for value in values)

    declared_mean, declared_std = (getattr(processor, k, None) for k in ("image_mean", "image_std"))
    return steady(mean, declared_mean), steady(std, declared_std), is_bgr


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except StoryctlError:
        raise
    except Exception as error:
        if isinstance(error, UnpicklingError):
            reason = "its weights are not a file of plain tensors"
        elif "image processor" in str(error):
            reason = "it has no image processor (preprocessor_config.json)"
        else:
            reason = first_line(error).rstrip(".")
        raise StoryctlError(
            f"{name} does not load as a vision backbone: {reason}.",
            hint="Choose a vision model that has an image processor and needs no remote code.",
        ) from error
