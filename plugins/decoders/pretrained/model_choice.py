"""Naming a pretrained model exactly, and refusing one that cannot work before it is downloaded."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, TypeVar

import psutil
import torch
from pydantic import Field

from storyctl.api import (
    ModelSource,
    Options,
    StoryctlError,
    added_option,
    best_device,
    find_model,
    has_bf16,
    load_frozen,
    loading_model,
    stamp_of,
)
from storyctl_plugins.decoders.pretrained.attention import use_plain_attention

_HEADROOM = 1.2
_JOB_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PLAIN_LAYERS = {"full_attention", "sliding_attention"}

Dtype = Literal["auto", "fastest", "fp32", "bf16"]


class PretrainedOptions(Options):
    """The settings that the pretrained decoders share.

    `rank` is LoRA's, and 0 leaves the model as it is. A sentence keeps `max_tokens`. `dtype` is the
    frozen weights' type: `auto` is bfloat16 on a GPU that has it, and `fastest` on a CPU too.
    `trust_remote_code` is never stored, so that opening someone's run cannot run code.
    """

    model: str | None = None
    revision: str | None = None
    rank: int = Field(8, ge=0, le=1024)
    alpha: int = Field(16, gt=0)
    max_tokens: int = Field(60, ge=1)
    dtype: Dtype = added_option("auto")
    trust_remote_code: bool = Field(False, exclude=True)


OptionsT = TypeVar("OptionsT", bound=PretrainedOptions)


def pinned(options: OptionsT, default: str) -> OptionsT:
    """A folder's revision is a digest of its weights."""
    source = find_model(options.model or default, options.revision)
    if source.revision:
        return options.model_copy(update={"model": source.name, "revision": source.revision})
    source.fetched()
    stamps = filter(None, map(stamp_of, source.weight_files()))
    revision = "".join(stamp.digest for stamp in stamps)[:16]
    if options.revision not in (None, revision):
        raise StoryctlError(
            f"The weights in {source.folder} are not those that this run was trained on.",
            hint="Restore them, or train again.",
        )
    return options.model_copy(update={"model": str(source.folder.resolve()), "revision": revision})


def source_of(options: PretrainedOptions) -> ModelSource:
    return find_model(str(options.model), options.revision)


def loading_decoder(source: ModelSource, role: str) -> AbstractContextManager[None]:
    hint = "Choose another model. One with code of its own needs --trust-remote-code."
    return loading_model(source.name, role, hint=hint)


def weights_type(dtype: Dtype) -> torch.dtype:
    may_halve = dtype == "fastest" or (dtype == "auto" and torch.cuda.is_available())
    return torch.bfloat16 if dtype == "bf16" or (may_halve and has_bf16()) else torch.float32


def load_pretrained(kind: Any, options: PretrainedOptions) -> Any:
    """The frozen model, in the type that the options name. Call it within `loading_decoder`."""
    dtype, trust = weights_type(options.dtype), options.trust_remote_code
    whole = load_frozen(kind, source_of(options), dtype=dtype, trust_remote_code=trust)
    if dtype == torch.bfloat16 and not torch.cuda.is_available():
        use_plain_attention(whole)
    return whole


def require_usable(kind: Any, options: PretrainedOptions) -> Any:
    """The config of a model that can be built, and that fits. Call it within `loading_decoder`."""
    from transformers import AutoConfig

    source, trust_remote_code = source_of(options), options.trust_remote_code
    if trust_remote_code:
        source.fetched(weights=False, code=True)
    config = AutoConfig.from_pretrained(source.folder, trust_remote_code=trust_remote_code)
    text = config.get_text_config()
    if type(config) not in kind._model_mapping and not trust_remote_code:
        raise ValueError(f"transformers' {kind.__name__} has no {config.model_type} model")
    if config.is_encoder_decoder or getattr(text, "cross_attention_layers", None):
        raise ValueError("models with cross-attention are not supported")
    if "mrope" in str(getattr(text, "rope_parameters", "")) or "qwen2_vl" in text.model_type:
        raise ValueError("models whose positions have several axes are not supported")
    if not set(getattr(text, "layer_types", None) or ()) <= _PLAIN_LAYERS:
        raise ValueError("models with recurrent or chunked layers are not supported")
    if getattr(config, "quantization_config", None):
        raise ValueError("quantised models are not supported")
    with torch.device("meta"):
        shell = kind.from_config(config, trust_remote_code=trust_remote_code)
    _require_room(source.name, sum(weight.numel() for weight in shell.parameters()), options.dtype)
    return config


def _require_room(name: str, parameters: int, dtype: Dtype) -> None:
    needed, free = parameters * weights_type(dtype).itemsize * _HEADROOM, _free_memory()
    if needed > free:
        raise StoryctlError(
            f"{name} is too large: its {parameters / 1e9:.1f} billion weights need about "
            f"{needed / 1e9:.1f} GB, and the {best_device().type} has {free / 1e9:.1f} GB free.",
            hint="Choose a smaller model, or a machine with more memory.",
        )


def _free_memory() -> int:
    if torch.cuda.is_available():
        return torch.cuda.mem_get_info()[0]
    free: int = psutil.virtual_memory().available
    limit = _JOB_LIMIT.read_text().strip() if _JOB_LIMIT.is_file() else ""
    return min(free, int(limit)) if limit.isdecimal() else free
