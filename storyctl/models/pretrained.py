"""Frozen transformers models: loading them without their own code, and caching their output."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from storyctl.errors import StoryctlError, first_line, name_some
from storyctl.files.cache import Cache, photo_entry
from storyctl.files.hub import ModelSource, quiet_transformers
from storyctl.models.fast.linear import speed_up_linears
from storyctl.records import Photo


@contextmanager
def loading_model(name: str, role: str, *, hint: str) -> Iterator[None]:
    """Report any failure in the block as `name` being unfit for `role`."""
    try:
        with quiet_transformers():
            yield
    except StoryctlError:
        raise
    except Exception as error:
        reason = first_line(error).rstrip(".")
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which is not run"
        raise StoryctlError(f"{name} does not load as {role}: {reason}.", hint=hint) from error


def load_frozen(kind: Any, source: ModelSource, **choices: Any) -> Any:
    """Load a model for inference with `kind.from_pretrained`, refusing weights that lack layers."""
    settings = {"dtype": torch.float32, "trust_remote_code": False} | choices
    # Otherwise a GPU gets kernels from the hub, which a machine without a network cannot reach.
    settings["use_kernels"] = False
    model, report = kind.from_pretrained(
        source.folder, use_safetensors=True, output_loading_info=True, **settings
    )
    # No caller reads a text encoder's pooler, and checkpoints often leave it out.
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {name_some(lacking, most=2)}")
    speed_up_linears(model)
    return model.eval().requires_grad_(False)


_HEADER = {"format": "storyctl-encoded-photo", "version": "1"}


class PhotoCache:
    """A cache on disk of the tensors that one model computes from photos.

    `recipe` is all that decides the tensors. An entry that cannot be read is made again.
    """

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self._cache = Cache("photos", recipe)

    def get(self, photo: Photo) -> Tensor | None:
        content = self._cache.get(photo_entry(photo, ".safetensors")) or b""
        try:
            # The library gives metadata only for paths. It is JSON, after eight bytes of length.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            return load(content)["values"] if header["__metadata__"] == _HEADER else None
        except (ValueError, KeyError, SafetensorError):
            return None

    def put(self, photo: Photo, values: Tensor) -> None:
        content = save({"values": values.cpu().contiguous()}, _HEADER)
        self._cache.put(photo_entry(photo, ".safetensors"), content)
