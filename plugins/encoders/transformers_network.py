"""Any transformers vision model as a backbone, or the image tower of a CLIP-like one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from storyctl.api import StoryctlError
from storyctl.errors import first_line, name_some

from .network import Network
from .weights import cannot_download, does_not_fit, get_weights, is_local, weights_digest


def load_transformers(name: str, weights_name: str | None, revision: str | None) -> Network:
    """`name` is a hub name, whose commit is `revision`, or a folder. Remote code never runs."""
    import transformers

    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with _quiet(), _explained(name):
        config = transformers.AutoConfig.from_pretrained(name, **source)
        processor = transformers.AutoImageProcessor.from_pretrained(name, **source)
        loading = {"config": config, "dtype": torch.float32, "output_loading_info": True}
        if weights_name:
            kind = transformers.MODEL_MAPPING[type(config)]
            tensors = get_weights(weights_name, None).tensors
            model, report = kind.from_pretrained(None, state_dict=tensors, **loading)
        else:
            model, report = transformers.AutoModel.from_pretrained(name, **source, **loading)

    # A classifier's checkpoint has no pooler, and transformers would fill one in at random.
    untrained = set(report["missing_keys"])
    if others := sorted(key for key in untrained if not key.startswith("pooler.")):
        raise does_not_fit(weights_name or name, name, f"they lack {name_some(others, most=2)}")
    size, crop_fraction = _input_size(processor)
    with _explained(name):
        module = _Pooled(model.eval(), size, pooler_is_trained=not untrained)
    normalises = getattr(processor, "do_normalize", True)
    return Network(
        module=module,
        architecture=f"transformers/{config.model_type}",
        weights=weights_name or name,
        digest=weights_digest({k: v for k, v in model.state_dict().items() if k not in untrained}),
        revision=revision,
        pooling=module.pooling,
        size=size,
        mean=tuple(processor.image_mean) if normalises else (0.0, 0.0, 0.0),
        std=tuple(processor.image_std) if normalises else (1.0, 1.0, 1.0),
        resampling=Resampling(int(getattr(processor, "resample", None) or Resampling.BILINEAR)),
        crop_fraction=crop_fraction,
    )


class _Pooled(nn.Module):
    def __init__(self, model: Any, size: int, *, pooler_is_trained: bool) -> None:
        super().__init__()
        self.model = model
        self.pooling = "image-embedding"
        if not hasattr(model, "get_image_features"):
            with torch.no_grad():
                outputs = model(pixel_values=torch.zeros(1, 3, size, size))
            if pooler_is_trained and getattr(outputs, "pooler_output", None) is not None:
                self.pooling = "pooler"
            else:
                has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
                self.pooling = "class-token" if has_class_token else "mean"

    def forward(self, pixels: Tensor) -> Tensor:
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


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except StoryctlError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and not is_local(name) and "processor" not in str(error):
            raise cannot_download(name, error) from error
        raise StoryctlError(
            f"{Path(name)} does not load as a vision backbone: {first_line(error)}",
            hint="Choose a vision model that has an image processor and needs no remote code.",
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the report of unused classifier weights, which is expected here."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
